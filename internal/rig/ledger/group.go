package ledger

import (
	"slices"
	"time"
)

const (
	// ordinaryWait is how long a message may wait, for the handler to get through those
	// before it, when nothing is wrong.
	ordinaryWait = time.Second
	// wakingUp is how long a member that was paused may take to notice what it has missed.
	wakingUp = int64(1500 * time.Millisecond)
)

// mishaps are what happened to members, with the commits that limit what it excuses.
type mishaps struct{ struck, commits []Event }

// takeHandling checks what the group did.
func (c *checker) takeHandling() {
	var m mishaps
	closed := map[uint8]bool{}
	for _, e := range c.events {
		switch e.Kind {
		case Died, Paused:
			m.struck = append(m.struck, e)
		case Committed:
			m.commits = append(m.commits, e)
		case Closing:
			closed[e.Partition] = true
		default:
		}
	}
	for p := range c.Closing {
		if !closed[uint8(p)] {
			c.find(&c.Ownerless, "no owner: nobody handled the marker that ends partition %d", p)
		}
	}
	c.findOverlaps(m)

	handling := order{}
	var free [256]int64 // when each partition's last call ended
	for i, e := range c.events {
		if e.Kind != Handled {
			continue
		}
		f := c.of(e.Number, "handled")
		if f == nil {
			continue
		}
		switch earlier := c.events[f.lastCall]; {
		case f.handled == 0:
			c.keepsOrder(handling, Message{Number: e.Number}, "handled")
			c.checkWait(max(f.confirmedAt, free[e.Partition]), e)
		case f.handled < f.stored:
		case c.MayRepeat || m.uncommitted(earlier, e) || m.lateWrite(earlier, e):
			c.Excused++
		default:
			c.find(&c.HandledTwice, "handled twice: partition %d offset %d by member %d at %v, and by member %d at %v",
				e.Partition, e.Value, earlier.Member, c.since(earlier.From), e.Member, c.since(e.From))
		}
		f.handled, f.lastCall, free[e.Partition] = f.handled+1, int32(i), e.At
	}
}

func (c *checker) checkWait(ready int64, call Event) {
	if c.Excess == nil {
		return
	}
	from, to := c.since(max(ready, c.Began.UnixNano())), c.since(call.From)
	if excess := c.Excess(call.Partition, from, to); excess > ordinaryWait {
		c.find(&c.Ownerless, "no owner: partition %d waited from %v to %v, which is %v more than promised", call.Partition, from, to, excess)
	}
}

// findOverlaps compares stints: the span from the start of a member's first call on a
// partition to the end of its last, between two assignments.
func (c *checker) findOverlaps(m mishaps) {
	type (
		hold struct {
			member    uint16
			partition uint8
		}
		stint struct {
			hold
			from, to int64
		}
	)
	var stints []*stint
	current := map[hold]*stint{}
	for _, e := range c.events {
		switch h := (hold{e.Member, e.Partition}); {
		case e.Kind == Assigned:
			delete(current, h)
		case e.Kind != Handled && e.Kind != Interrupted || m.paused(e):
		case current[h] == nil:
			current[h] = &stint{h, e.From, e.At}
			stints = append(stints, current[h])
		default:
			current[h].from, current[h].to = min(current[h].from, e.From), e.At
		}
	}
	for i, s := range stints {
		if j := slices.IndexFunc(stints[:i], func(other *stint) bool {
			return other.partition == s.partition && other.member != s.member && s.from < other.to
		}); j >= 0 {
			c.find(&c.Overlaps, "overlap: members %d and %d both had partition %d at %v", stints[j].member, s.member, s.partition, c.since(max(s.from, stints[j].from)))
		}
	}
}

// paused reports whether a call's member was paused during it, or had only just woken.
func (m mishaps) paused(call Event) bool {
	return slices.ContainsFunc(m.struck, func(s Event) bool {
		return s.Kind == Paused && s.Member == call.Member && call.At >= s.From && call.From <= s.At+wakingUp
	})
}

// uncommitted reports whether one of two calls for a message was made by a member that
// died or was paused before it had committed the message.
func (m mishaps) uncommitted(first, second Event) bool {
	return slices.ContainsFunc(m.struck, func(s Event) bool {
		involved := s.Member == first.Member && first.From <= s.At+wakingUp || s.Member == second.Member && m.paused(second)
		return s.From <= second.At && involved && !slices.ContainsFunc(m.commits, func(c Event) bool {
			return c.Member == s.Member && c.Partition == first.Partition && c.At < s.From && c.Value >= first.Value
		})
	})
}

// lateWrite reports whether a member woke between two calls for a message. The commit or the
// claim that it was sending when it was paused lands then, and can undo another's commit.
func (m mishaps) lateWrite(first, second Event) bool {
	return slices.ContainsFunc(m.struck, func(s Event) bool {
		return s.Kind == Paused && first.From <= s.At+wakingUp && s.At <= second.From
	})
}
