package sim

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
)

// evenFor is how long the shares must stay even to count as settled.
const evenFor = time.Second

// settle ends the input once every fault is undone, and waits until the group has done its work.
func (w *world) settle(ctx context.Context, finish func()) {
	if w.workload.Steady {
		w.awaitEvenShares()
	} else {
		time.Sleep(3 * time.Second)
	}
	if len(w.Others) > 0 { // Long enough to see that the group has come to rest.
		time.Sleep(w.End() + afterMixed + restFor - w.now())
	}
	finish()
	w.senders.Wait()
	var behind error
	if !w.await(w.Quiet()+2*time.Minute, func() bool {
		w.mu.Lock()
		events := w.events
		w.mu.Unlock()
		behind = w.workload.Behind(ctx, &w.process("admin").Process, events)
		return behind == nil
	}) {
		w.failf("stuck: %v", behind)
	}
}

func (w *world) awaitEvenShares() {
	evenSince := w.now()
	if !w.await(w.Quiet()+afterChange+evenFor, func() bool {
		if !w.fair() {
			evenSince = w.now()
		}
		return w.now()-evenSince >= evenFor
	}) {
		shares, _ := w.shares()
		w.failf("uneven: the shares of %d partitions are %v at %v", w.Partitions, shares, w.now())
	}
}

// fair reports whether all partitions are owned, and shares differ by at most one unless some
// members are another client's.
func (w *world) fair() bool {
	shares, total := w.shares()
	mixed := slices.ContainsFunc(w.Survivors(), func(member int) bool { return slices.Contains(w.Others, member) })
	return total == w.Partitions && (mixed || slices.Max(shares)-slices.Min(shares) <= 1)
}

// shares counts the partitions of each member that is to be running at the end.
func (w *world) shares() (shares []int, total int) {
	for _, member := range w.Survivors() {
		owned := 0
		if c := w.members[member].consumer.Load(); c != nil {
			owned = len(slices.DeleteFunc(c.Status(), func(s consumer.PartitionStatus) bool { return !s.Owned }))
		} else if slices.Contains(w.Others, member) {
			owned = w.ownedBy(member, time.Now())
		}
		shares, total = append(shares, owned), total+owned
	}
	return shares, total
}

// ownedBy counts a member's partitions at a time, by what it has recorded.
func (w *world) ownedBy(member int, at time.Time) (owned int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.events {
		switch {
		case int(e.Member) != member || e.At > at.UnixNano():
		case e.Kind == ledger.Assigned:
			owned++
		case e.Kind == ledger.Revoked || e.Kind == ledger.Lost:
			owned--
		}
	}
	return owned
}

// check has the ledger judge the run, once all processes have ended.
func (w *world) check(stored []ledger.Message) {
	rules := w.workload.Rules
	if w.workload.Steady {
		s := w.Schedule
		s.Steps = slices.Clone(s.Steps)
		for _, e := range w.events {
			if at := time.Unix(0, e.At).Sub(w.spec.Began); e.Kind == ledger.Died {
				s.Steps = append(s.Steps, Step{At: at, Until: at, Action: Die, Target: int(e.Member)})
			}
		}
		rules.Excess = s.excess(w.checkMoves(s))
	}
	if len(w.Others) > 0 {
		w.checkWork()
	}
	if v := ledger.Check(ledger.History{Events: w.events, Stored: stored}, rules); !v.Sound() {
		w.failf("%d of %d messages are stored", v.Stored, v.Sent)
		w.failures = append(v.Findings, w.failures...)
	}
}
