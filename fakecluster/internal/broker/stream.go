package broker

import (
	"slices"
	"time"

	"github.com/warren/warren/fakecluster/internal/streamlog"
	"github.com/warren/warren/internal/wire"
)

// replica is one node's copy of a stream, which is a prefix of the leader's.
type replica struct {
	node      *node
	end       int64
	committed int64 // as far as it knows
	fetching  bool
}

// receipt is a confirm that is due once the log is committed up to end.
type receipt struct {
	end       int64
	publisher *publisher
	ids       []uint64
}

type stream struct {
	b         *Broker
	name      string
	arguments map[string]string
	log       *streamlog.Log
	replicas  []*replica
	leader    *replica // nil between epochs
	epoch     int
	deleted   bool
	receipts  []receipt
	readers   []*subscription
}

func (s *stream) on(n *node) *replica {
	return first(s.replicas, func(r *replica) bool { return r.node == n })
}

func (s *stream) retainHourly() {
	s.b.after(time.Hour, func() {
		if !s.deleted {
			s.log.Retain()
			s.retainHourly()
		}
	})
}

// advance commits what a majority has, and sends replicas and clients what is new.
func (s *stream) advance() {
	if s.leader == nil || s.leader.node.state != up {
		return
	}
	s.leader.end = s.log.End()
	for _, candidate := range s.replicas {
		holders := 0
		for _, r := range s.replicas {
			if r.end >= candidate.end {
				holders++
			}
		}
		if holders > len(s.replicas)/2 {
			s.leader.committed = max(s.leader.committed, candidate.end)
		}
	}
	for len(s.receipts) > 0 && s.receipts[0].end <= s.leader.committed {
		r := s.receipts[0]
		s.receipts = s.receipts[1:]
		r.publisher.confirm(r.ids)
	}
	for _, r := range s.replicas {
		s.replicate(r)
	}
	for _, reader := range s.readers {
		reader.follow()
	}
}

func (s *stream) replicate(r *replica) {
	epoch, end, committed := s.epoch, s.leader.end, s.leader.committed
	if r.fetching || r.node.state != up || r.end == end && r.committed == committed {
		return
	}
	r.fetching = true
	s.b.after(r.node.lag+s.b.about(hop), func() {
		if s.epoch != epoch {
			return
		}
		r.fetching = false
		if r.node.state == up {
			r.end, r.committed = end, committed
			s.advance()
		}
	})
}

// dieAt kills the leader's node at the moment when its running replicas have all up to end.
func (s *stream) dieAt(end int64) {
	for _, r := range s.replicas {
		if r.node.state == up {
			r.end = end
		}
	}
	s.log.Truncate(end)
	s.b.kill(s.leader.node)
}

// stop ends the epoch. Every replica stops, and what was not confirmed never will be.
func (s *stream) stop() {
	s.leader, s.epoch, s.receipts = nil, s.epoch+1, nil
	for _, r := range s.replicas {
		r.fetching = false
	}
	for _, c := range s.b.conns {
		c.evict(s)
	}
}

func (s *stream) restart() {
	s.stop()
	s.elect()
}

// elect makes a leader of the longest copy among a majority.
func (s *stream) elect() {
	b := s.b
	b.after(b.about(electionTime), func() {
		b.command(func() {
			voters := where(s.replicas, func(r *replica) bool { return r.node.state == up })
			switch {
			case s.leader != nil || s.deleted:
			case len(voters) > len(s.replicas)/2:
				b.random.Shuffle(len(voters), func(i, j int) { voters[i], voters[j] = voters[j], voters[i] })
				s.lead(slices.MaxFunc(voters, func(a, b *replica) int { return int(a.end - b.end) }))
			case slices.ContainsFunc(s.replicas, func(r *replica) bool { return r.node.state == frozen }):
				s.elect()
			}
		})
	})
}

func (s *stream) lead(leader *replica) {
	s.log.Truncate(leader.end)
	for _, r := range s.replicas {
		r.end = min(r.end, leader.end)
	}
	s.leader = leader
	s.advance()
}

func (s *stream) stats(r *replica) wire.Stats {
	stats := wire.Stats{First: s.log.First(), Last: s.log.LastBefore(r.end), Committed: s.log.LastBefore(r.committed)}
	if stats.Last < 0 {
		stats.First = -1
	}
	return stats
}

// find returns a stream that has a leader, or why there is none.
func (b *Broker) find(name string) (*stream, wire.Code) {
	switch s := b.byName[name]; {
	case s == nil:
		return nil, wire.StreamNotFound
	case s.leader == nil:
		return nil, wire.StreamUnavailable
	default:
		return s, wire.OK
	}
}

// Leader gives the index of the node that leads a stream.
func (b *Broker) Leader(name string) (int, wire.Code) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, code := b.find(name)
	if code != wire.OK {
		return 0, code
	}
	return s.leader.node.index, code
}

// Restart gives a stream a new epoch.
func (b *Broker) Restart(name string) (code wire.Code) {
	b.change(func() {
		var s *stream
		s, code = b.find(name)
		if code == wire.OK {
			s.restart()
		}
	})
	return code
}
