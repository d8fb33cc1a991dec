package engine

import (
	"context"

	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// stretchSize is the most messages that SendBatch adds without letting go of
// their lanes, which the connections' goroutines also need.
const stretchSize = 64

// SendBatch is Send for each of msgs, up to the first that is refused.
func (p *Producer) SendBatch(ctx context.Context, msgs []superstream.Message) (n int, err error) {
	var s stretch
	for n < len(msgs) {
		if s.reserve(ctx, p, msgs[n:]) {
			added, err := s.add(p)
			n += added
			if err == nil {
				continue
			}
			if err != errSealed { //nolint:errorlint // It is never wrapped.
				return n, err
			}
		}
		if err := p.send(ctx, &msgs[n], outcome{}, sending{wait: true}); err != nil {
			return n, err
		}
		n++
	}
	return n, nil
}

// stretch is messages of a batch that share one reservation, and one hold on
// each of their lanes.
type stretch struct {
	n        int
	messages [stretchSize]outgoing
	indexes  [stretchSize]int // in lanes
	lanes    []*lane
}

// reserve takes the first of msgs, for as long as they need no user code, no
// properties and no waiting. It reports whether it took any.
func (s *stretch) reserve(ctx context.Context, p *Producer, msgs []superstream.Message) bool {
	t := p.layout.Load()
	if !p.hashes || t.count == 0 || len(p.cfg.Middleware) > 0 || ctx.Err() != nil || p.callbacks.backlog.Load() > maxBacklog {
		return false
	}
	s.lanes = t.lanes
	room, cost := p.room.Available(), int64(0)
	for s.n = 0; s.n < min(len(msgs), stretchSize); s.n++ {
		msg, m := &msgs[s.n], &s.messages[s.n]
		if msg.Properties != nil || msg.Key == "" && len(s.lanes) > 1 || msg.Sequence > t.until || p.check(msg) != nil {
			break
		}
		p.describe(m, msg)
		index := partition.Index(msg.Key, t.count)
		if m.size > p.runBytes || cost+int64(m.cost()) > room || t.injector != nil && t.injector.Owes(index, msg.FilterValue) {
			break
		}
		cost += int64(m.cost())
		m.layout, s.indexes[s.n] = t, index
	}
	return s.n > 0 && p.room.TryTake(cost)
}

// add puts the messages in their lanes in order, up to one that is refused.
func (s *stretch) add(p *Producer) (added int, err error) {
	var held heldLanes
	defer held.release()
	var unwatched outcome
	for i, index := range s.indexes[:s.n] {
		l := s.lanes[index]
		held.hold(l, index)
		if err := l.addLocked(&s.messages[i], &unwatched); err != nil {
			for j := i; j < s.n; j++ {
				p.room.Give(s.messages[j].cost())
			}
			return i, err
		}
	}
	return s.n, nil
}

// heldLanes is the lanes that a goroutine has locked, each in the slot of its
// index. It never waits for one while it has another, so the order in which it
// meets them does not matter.
type heldLanes [16]*lane

func (h *heldLanes) hold(l *lane, index int) {
	slot := &h[uint(index)%uint(len(h))]
	if *slot != l {
		h.replace(slot, l)
	}
}

func (h *heldLanes) replace(slot **lane, l *lane) {
	if *slot != nil {
		(*slot).mu.Unlock()
		*slot = nil
	}
	if !l.mu.TryLock() {
		h.release()
		l.mu.Lock()
	}
	*slot = l
}

func (h *heldLanes) release() {
	for i, l := range h {
		if l != nil {
			l.mu.Unlock()
			h[i] = nil
		}
	}
}
