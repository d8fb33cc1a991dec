package conn

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

const (
	// watchInterval is how often the connections are looked at while any is at work, and
	// restInterval how often otherwise.
	watchInterval, restInterval = 100 * time.Millisecond, 500 * time.Millisecond
	// overdue is how long a connection may owe an answer and say nothing before
	// the cluster is asked whether its node is still there.
	overdue = 200 * time.Millisecond
	// quiet is how long a consumer's connection may say nothing before it is
	// asked something, since an idle stream and a frozen node sound alike. The cluster
	// takes longer than this to give a node up.
	quiet = 4 * time.Second
	// lockQuiet is the same for a connection whose answers show that its locks hold.
	lockQuiet = 300 * time.Millisecond
	// unclaimed is how long a connection that nobody waited for is kept.
	unclaimed = 2 * time.Second
	// spareFor is how long an unused control connection is kept, unless its node is the first to be asked.
	spareFor = 10 * time.Second
)

// watch tidies the pool, and moves work off a frozen node as soon as the
// cluster has given up on it, which can be well before its heartbeats are missed.
func (p *Pool) watch() {
	checked := make(chan struct{}, 1)
	checked <- struct{}{}
	for interval := watchInterval; retry.Sleep(p.ctx, retry.OnGrid(interval, interval)); {
		suspects, working := p.sweep()
		if interval = restInterval; working {
			interval = watchInterval
		}
		if len(suspects) == 0 {
			continue
		}
		select {
		case <-checked:
			p.Go(func() {
				p.check(suspects)
				checked <- struct{}{}
			})
		default:
		}
	}
}

// sweep drops dead and unused connections, and returns the attachments on those
// that are overdue. It also reports whether any has messages flowing, or is slow to answer.
func (p *Pool) sweep() (suspects []*Attachment, working bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, conns := range p.conns {
		p.conns[t] = slices.DeleteFunc(conns, (*Conn).ended)
		if len(p.conns[t]) == 0 {
			delete(p.conns, t)
		}
		for i, c := range p.conns[t] {
			silent, owed, attachments := c.condition()
			working = working || owed > watchInterval || (c.role == Publishing || c.role == Consuming) && silent < lockQuiet
			switch {
			case c.role == Control:
				replaced := i > 0 && owed == 0 && p.conns[t][0].usable() && !p.conns[t][0].stuck()
				if c.retired.Load() || replaced || t != p.entries[0] && c.unused(spareFor) {
					c.shutdown()
				}
			case len(attachments) == 0:
				if c.clock()-c.born > int64(unclaimed) {
					c.shutdown()
				}
			case min(silent, owed) > overdue:
				suspects = append(suspects, attachments...)
				if c.role == Consuming && min(silent, owed) > replicaPatience {
					p.leaveReplica(t.addr, attachments)
				}
			case owed == 0 && (c.role == Consuming && silent > quiet || c.role == Locking && silent > lockQuiet):
				_, _ = c.request(metadataRequest(nil), func(wire.Reader) {}) // Has no field that can be too long.
			}
		}
	}
	return suspects, working
}

// unused reports whether c has been asked nothing for so long.
func (c *Conn) unused(d time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.calls) == 0 && c.clock()-max(c.askedAt, c.born) > int64(d)
}

// condition says how long c has been silent and has owed an answer. It lists
// the attachments of one that is overdue, and otherwise at most one.
func (c *Conn) condition() (silent, owed time.Duration, attachments []*Attachment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock()
	silent = time.Duration(now - c.heard.Load())
	if len(c.calls) > 0 {
		owed = time.Duration(now - c.askedAt)
	}
	for a := range c.attachments {
		attachments = append(attachments, a)
		if silent <= overdue {
			break
		}
		if a.publisher != nil {
			owed = max(owed, a.publisher.Stalled())
		}
	}
	return silent, owed, attachments
}

func (p *Pool) check(suspects []*Attachment) {
	streams := make([]string, len(suspects))
	for i, a := range suspects {
		streams[i] = a.stream
	}
	slices.Sort(streams)
	placements, err := p.hurry(slices.Compact(streams))
	if err != nil {
		return
	}
	moved := false
	for _, a := range suspects {
		at := placements[a.stream]
		if at.Leader == "" || at.Leader == a.home || a.role == Consuming && slices.Contains(at.Replicas, a.home) {
			continue
		}
		moved = true
		a.retired.Store(true)
		a.Fail(errs.Errorf(errs.ErrUnavailable, "node %s is silent, and the cluster has moved stream %q on without it", a.home, a.stream))
	}
	if !moved { // A node that has been cut off still takes itself for the leader.
		p.passOver()
	}
}
