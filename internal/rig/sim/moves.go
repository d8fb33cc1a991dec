package sim

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/rig/ledger"
)

// alone reports whether a step meets a group that is at rest, and is left to run its course.
func (s Schedule) alone(step Step) bool {
	return step.At > 0 && !slices.ContainsFunc(s.Steps, func(other Step) bool {
		over := other.Until + afterBoth
		if other.Action == Freeze || other.Action == Pause {
			over += afterFreeze
		}
		return other != step && other.At < step.At+afterChange && step.At < over
	})
}

// membersAfter lists them just after a step.
func (s Schedule) membersAfter(step Step) []int {
	s.Steps = s.Steps[:slices.Index(s.Steps, step)+1]
	return s.Survivors()
}

// checkWork holds a group with another client's members to its promise: soon after each step,
// every member has work if there are enough partitions, and nothing moves any more.
func (w *world) checkWork() {
	for i, step := range w.Steps {
		rest, until := w.spec.Began.Add(step.At+afterMixed), w.stoppedAt
		if i+1 < len(w.Steps) {
			until = w.spec.Began.Add(w.Steps[i+1].At)
		}
		if until.Before(rest) {
			continue
		}
		if shift := ledger.ShiftOf(w.events, rest.UnixNano(), until.UnixNano()); shift.Moves+shift.Disturbed > 0 {
			w.failf("restless: partitions still move %v after %v", afterMixed, step)
		}
		members := w.membersAfter(step)
		for _, member := range members {
			if w.ownedBy(member, rest) == 0 && len(members) <= w.Partitions {
				w.failf("idle: member %d has no partition %v after %v", member, afterMixed, step)
			}
		}
	}
}

// checkMoves holds each lone step to what is promised of it. It lists, for each partition, the
// steps that did not move it, and so must not have made it wait.
func (w *world) checkMoves(s Schedule) (unmoved map[uint8][]Step) {
	unmoved = map[uint8][]Step{}
	for _, step := range w.Steps {
		if len(w.Others) > 0 || !s.alone(step) {
			continue
		}
		from := w.spec.Began.Add(step.At)
		shift := ledger.ShiftOf(w.events, from.UnixNano(), min(from.Add(afterChange).UnixNano(), w.stoppedAt.UnixNano()))
		var limit int
		switch step.Action {
		case Join:
			limit = shift.JoinLimit(len(w.membersAfter(step)))
		case Leave, Die:
			limit = shift.LeaveLimit(uint16(step.Target), len(w.membersAfter(step)))
		case Cut, CutMember:
		default:
			continue
		}
		if err := shift.Check(limit); err != nil {
			w.failf("moves: after %v, %v", step, err)
		}
		for p := range uint8(w.Partitions) {
			if !shift.Moved[p] {
				unmoved[p] = append(unmoved[p], step)
			}
		}
	}
	return unmoved
}

// excess is the ledger's rule for waits: a partition gets the allowances of all steps but
// those that leave it unmoved.
func (s Schedule) excess(unmoved map[uint8][]Step) func(partition uint8, from, to time.Duration) time.Duration {
	allowances := map[uint8][]Span{}
	for p := range uint8(s.Partitions) {
		allowances[p] = slices.DeleteFunc(s.Allowances(), func(a Span) bool {
			return slices.ContainsFunc(unmoved[p], func(step Step) bool { return step.At == a.From })
		})
	}
	return func(partition uint8, from, to time.Duration) time.Duration {
		return Excess(Span{from, to}, allowances[partition])
	}
}
