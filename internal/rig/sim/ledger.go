package sim

import (
	"slices"
	"sync"
	"time"
)

const (
	// ordinaryWait is how long a message may wait, for the handler to get through those
	// before it, when nothing is wrong.
	ordinaryWait = time.Second
	// wakingUp is how long a member that was paused may take to notice what it has missed.
	wakingUp = 1500 * time.Millisecond
)

// Call is one call of a handler.
type Call struct {
	Span
	Member, Number int
	Partition      string
	Offset         int64
	// Done is false if the call was cut short, so that the message is still to be handled.
	Done bool
}

type commit struct {
	at        time.Duration
	member    int
	partition string
	offset    int64
}

// Ledger records what a group has done, and checks it. It is safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex
	calls   []Call // in the order that they ended
	commits []commit
	failed  []Step
	done    map[int]bool
}

// Called records a call that has ended.
func (l *Ledger) Called(c Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done == nil {
		l.done = map[int]bool{}
	}
	l.calls = append(l.calls, c)
	if c.Done {
		l.done[c.Number] = true
	}
}

// Committed records that a member knows an offset to be stored.
func (l *Ledger) Committed(at time.Duration, member int, partition string, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commits = append(l.commits, commit{at, member, partition, offset})
}

// Failed records that a member has exited when it could not commit, which counts as its death.
func (l *Ledger) Failed(at time.Duration, member int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed = append(l.failed, Step{At: at, Until: at, Action: Die, Target: member})
}

// Handled counts the different messages that have been handled.
func (l *Ledger) Handled() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.done)
}

// Check calls failf for each broken promise, given when each message was confirmed.
func (l *Ledger) Check(s Schedule, confirmed []time.Duration, failf func(string, ...any)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.Steps = slices.Concat(s.Steps, l.failed)
	l.checkOverlaps(s, failf)
	allowances := s.Allowances()
	before, latest, free := map[int]Call{}, map[int]int{}, map[string]time.Duration{}
	for _, c := range l.calls {
		if !c.Done || c.Number < 0 || c.Number >= len(confirmed) {
			continue
		}
		earlier, repeat := before[c.Number]
		wait := Span{max(confirmed[c.Number], free[c.Partition]), c.From}
		before[c.Number], free[c.Partition] = c, c.To
		switch key := c.Number % Keys; {
		case repeat && !l.mayRepeat(s, earlier, c) && !lateWrite(s, earlier, c):
			failf("handled twice: %s offset %d by member %d at %v, and by member %d at %v", c.Partition, c.Offset, earlier.Member, earlier.From, c.Member, c.From)
		case repeat:
		case c.Number < latest[key]:
			failf("handled out of order: message %d after %d, by member %d at %v", c.Number, latest[key], c.Member, c.From)
		case Excess(wait, allowances) > ordinaryWait:
			failf("no owner: %s waited from %v to %v, which is %v more than promised", c.Partition, wait.From, wait.To, Excess(wait, allowances))
		default:
			latest[key] = c.Number
		}
	}
	for n := range confirmed {
		if !l.done[n] {
			failf("never handled: message %d, confirmed at %v", n, confirmed[n])
		}
	}
}

func (l *Ledger) checkOverlaps(s Schedule, failf func(string, ...any)) {
	last := map[string]Call{}
	for _, c := range l.calls {
		if paused(s, c) {
			continue
		}
		other, ok := last[c.Partition]
		if ok && other.Member != c.Member && c.From < other.To {
			failf("overlap: members %d and %d both handled %s at %v", other.Member, c.Member, c.Partition, max(c.From, other.From))
		}
		last[c.Partition] = c
	}
}

// paused reports whether a call's member was paused during it, or had only just woken.
func paused(s Schedule, c Call) bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		return step.Action == Pause && step.Target == c.Member && c.To >= step.At && c.From <= step.Until+wakingUp
	})
}

// mayRepeat reports whether one of two calls for a message was made by a member that
// died or was paused before it had committed the message.
func (l *Ledger) mayRepeat(s Schedule, first, second Call) bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		struck := (step.Action == Die || step.Action == Pause) && step.At <= second.To
		involved := step.Target == first.Member && first.From <= step.Until+wakingUp || step.Target == second.Member && paused(s, second)
		return struck && involved && !slices.ContainsFunc(l.commits, func(c commit) bool {
			return c.member == step.Target && c.partition == first.Partition && c.at < step.At && c.offset >= first.Offset
		})
	})
}

// lateWrite reports whether a member woke between two calls for a message. The commit or the
// claim that it was sending when it was paused lands then, and can undo another's commit.
func lateWrite(s Schedule, first, second Call) bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		return step.Action == Pause && first.From <= step.Until+wakingUp && step.Until <= second.From
	})
}
