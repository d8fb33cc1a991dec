package ledger

import (
	"slices"
	"time"
)

// The roles of a stateful pipeline's outputs, which are their Index. Each input has one of each
// up to Session, but two of Hopping, and one of Late if it has a stale copy. The Run of each is given beside it.
const (
	Counted  = iota // [Pair] of its key's count with it, and the member that counted
	Stamped         // its event time, in milliseconds
	Echoed          // 1 if its echo in another source has found it counted and in the table
	Recalled        // 2 if the value that its key's last input set has not expired, and otherwise 1
	ByEvent         // when the timer that it waited for was due
	ByClock         // the same
	Tumbling        // Pair of the window's start, and how many inputs that had when it closed
	Hopping         // the same
	Session         // the same
	Late            // nothing
	// These two are not sent, but read from the journals at the end. Each key has one, as its first input's.
	Kept    // the key's count
	Rebuilt // the same, after a reset to the first message
	roles
)

// The windows of a stateful pipeline. A hopping one is two hops long.
const (
	TumblingSize = 5 * time.Second
	Hop          = 3 * time.Second
	SessionGap   = time.Second
)

// Lifetime is that of a stateful pipeline's expiring value.
const Lifetime = 400 * time.Millisecond

// HasStaleCopy reports whether an input is followed by a copy that comes after its window has closed.
func HasStaleCopy(number uint32) bool { return number%4 == 1 }

// Pair makes a run of a number and a small one.
func Pair(high int64, low int) Run { return Run(high<<16 | int64(uint16(low))) }

func (r Run) high() int64 { return int64(r >> 16) }

// outcome is the runs of an input's outputs, by role.
type outcome [roles][]Run

// takeState checks a stateful pipeline's outputs against what its inputs must give.
func (c *checker) takeState(stored []Message) {
	outcomes, storing := make([]outcome, len(c.fates)), order{}
	for _, m := range stored {
		if c.of(m.Number, "an output's input") == nil || m.Index >= roles {
			continue
		}
		outcomes[m.Number][m.Index] = append(outcomes[m.Number][m.Index], m.Run)
		if m.Index == Counted {
			c.keepsOrder(storing, m, "stored")
		}
	}
	for key := range min(c.Keys, len(outcomes)) {
		c.checkKey(key, outcomes)
	}
	for _, e := range c.events {
		if n := int(Run(e.Value).high()-1)*c.Keys + int(e.Number); e.Kind == Looked && (n >= len(outcomes) || !slices.Contains(outcomes[n][Counted], Run(e.Value))) {
			c.find(&c.Wrong, "wrong: member %d has looked up a count for message %d that was taken back", e.Member, n)
		}
	}
}

// window is one of a key's, by its role and its start.
type window struct {
	role  int
	start int64
}

func (c *checker) checkKey(key int, outcomes []outcome) {
	var (
		windows         = map[int][]window{} // by input
		sizes           = map[window]int{}
		session, latest int64
		count           int64
	)
	for n := key; n < len(outcomes); n += c.Keys {
		o := &outcomes[n]
		if count++; !c.isWhole(n, o) {
			return
		}
		c.fates[n].stored = 1
		at, size, hop := int64(o[Stamped][0]), TumblingSize.Milliseconds(), Hop.Milliseconds()
		if o[Counted][0].high() != count || o[Echoed][0] != 1 || int64(o[ByEvent][0]) < at {
			c.find(&c.Wrong, "wrong: message %d is number %d of its key, and has the outputs %v", n, count, *o)
		}
		if recalled := count > 1 && at < latest+Lifetime.Milliseconds(); !recalled && o[Recalled][0] != 1 || recalled && o[Recalled][0] != 2 {
			c.find(&c.Wrong, "wrong: message %d comes %d ms after its key's last, and has the outputs %v", n, at-latest, *o)
		}
		if at >= latest+SessionGap.Milliseconds() {
			session = at
		}
		latest, windows[n] = at, []window{{Tumbling, at - at%size}, {Hopping, at - at%hop - hop}, {Hopping, at - at%hop}, {Session, session}}
		for _, w := range windows[n] {
			sizes[w]++
		}
	}
	for n, its := range windows {
		for _, w := range its {
			if !slices.Contains(outcomes[n][w.role], Pair(w.start, sizes[w])) {
				c.find(&c.Wrong, "wrong: message %d belongs in the window %v of %d messages, and has the outputs %v", n, w, sizes[w], outcomes[n])
			}
		}
	}
	if o := &outcomes[key]; !slices.Equal(o[Kept], []Run{Run(count)}) || c.Rebuilds && !slices.Equal(o[Rebuilt], o[Kept]) {
		c.find(&c.Wrong, "wrong: key %d has %d messages, and the journals have %v, and %v after a reset", key, count, o[Kept], o[Rebuilt])
	}
}

// isWhole reports whether an input has all of its outputs. It finds those that it has twice.
func (c *checker) isWhole(n int, o *outcome) bool {
	whole := true
	for role, runs := range o[:Kept] {
		want := 1
		if role == Hopping {
			want = 2
		} else if role == Late && !HasStaleCopy(uint32(n)) {
			want = 0
		}
		if whole = whole && len(runs) >= want; len(runs) > want {
			c.find(&c.StoredTwice, "stored twice: output %d of message %d", role, n)
		}
	}
	if !whole {
		c.find(&c.Wrong, "wrong: message %d has only the outputs %v", n, *o)
	}
	return whole
}
