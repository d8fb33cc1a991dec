package sac

import (
	"slices"
	"time"
)

// The broker gives partition i to member i mod n, in that partition's own order of
// joining, and can lose track of a hand-over if a member joins or leaves during it.
// So members take turns. In its turn a member leaves every partition, waits until
// they have settled, joins every one, and waits again. It is then last in all of
// them, and so the order is the same everywhere.

const (
	// TurnWait is how long a member waits for its turn before it joins without one.
	TurnWait = 8 * time.Second
	// SettleLimit is the longest that it waits for each step of its turn.
	SettleLimit = 3 * time.Second

	// reorderEvery spaces out the turns that a member takes on suspicion, unless it has
	// lost a lock in between. Another client's members show no sign of taking over, and
	// would cause them for ever.
	reorderEvery = time.Minute
	// retakeAfter is the pause before a turn that did not count is taken again. It
	// doubles. The last of maxRetakes comes after the broker's wait for a lost node, and
	// more would only disturb a group whose handlers are too slow for turns.
	retakeAfter = 2 * time.Second
	maxRetakes  = 6

	// skewedAfter is how long a member's partitions must be out of order before it takes a
	// turn for that. It takes maxSkews at most between two faults, since the members of
	// other clients join in any order.
	skewedAfter = 4 * time.Second
	maxSkews    = 3

	// noticeTime is how long a holder needs to hear of a deactivation, and say so.
	noticeTime = 100 * time.Millisecond
	// successionTime is how long a successor then needs.
	successionTime = 300 * time.Millisecond
)

// Settled reports whether a partition that has this heartbeat, some time after the last
// join, leave or change of a heartbeat, has no hand-over under way.
func (b Heartbeat) Settled(after time.Duration) bool {
	return b.is(held) && after >= noticeTime || !b.is(leaving) && after >= successionTime
}

// Signs are what a consumer's seats have shown since its Turns last heard of them.
type Signs struct {
	// NeedsCall is set if a seat does. Reorder and Displaced are from plans.
	NeedsCall, Reorder, Displaced bool
	// Shared says that the broker has deactivated a seat, or left one standing by.
	Shared bool
	// Chosen says of each partition whether the broker has chosen the consumer there. It
	// is nil unless the consumer has joined them all.
	Chosen []bool
}

// skewed reports whether no order of the members gives one of them these partitions.
func skewed(chosen []bool) bool {
	first := slices.Index(chosen, true)
	members := slices.Index(chosen[first+1:], true) + 1
	if members == 0 {
		return false
	}
	for i, is := range chosen {
		if is != (i%members == first) {
			return true
		}
	}
	return false
}

// Turns decides when a consumer takes a turn, and whether it leaves its partitions in
// it. Its zero value is ready. It is not safe for concurrent use.
type Turns struct {
	shared    bool      // the consumer may not be alone in its group
	suspected time.Time // when it last took a turn on suspicion
	replaced  time.Time // when it last asked for one to regain its place
	retakeAt  time.Time // zero if no turn is owed
	retakes   int
	chosen    []bool
	skewedAt  time.Time // when that will have been skewed for long enough; zero if never
	skews     int
}

// Due reports whether to take a turn now, and whether that is for a partition that
// seems to have no owner. Otherwise it is to be asked again at wake, unless that is zero.
func (t *Turns) Due(now time.Time, s Signs) (due, ownerless bool, wake time.Time) {
	t.shared = t.shared || s.Shared || s.Displaced
	if s.NeedsCall {
		t.suspected, t.retakes, t.skews = time.Time{}, 0, 0
	}
	ownerless = s.Reorder && now.Sub(t.suspected) > reorderEvery
	if ownerless {
		t.suspected = now
	}
	if s.Displaced && t.retakeAt.IsZero() {
		t.retakeAt, t.replaced = t.replaced.Add(reorderEvery), now
	}
	if !slices.Equal(s.Chosen, t.chosen) {
		t.chosen, t.skewedAt = s.Chosen, time.Time{}
		// One that has nothing is a spare, or out of order. A spare's turn moves no partition.
		idle := len(s.Chosen) > 1 && !slices.Contains(s.Chosen, true)
		if skewed(s.Chosen) && t.skews < maxSkews || idle && t.skews == 0 {
			t.skewedAt = now.Add(skewedAfter)
		}
	}
	wake = t.retakeAt
	if !t.skewedAt.IsZero() && (wake.IsZero() || t.skewedAt.Before(wake)) {
		wake = t.skewedAt
		if !now.Before(wake) {
			t.shared, t.skewedAt, t.skews = true, time.Time{}, t.skews+1
		}
	}
	return s.NeedsCall || ownerless || !wake.IsZero() && !now.Before(wake), ownerless, wake
}

// Leaves reports whether a consumer that has the turn leaves its partitions first. One
// that is alone is in order as it is.
func (t *Turns) Leaves(shared bool) bool {
	t.shared = t.shared || shared
	return t.shared
}

// Taken takes the end of a turn: whether the consumer had the turn throughout, joined
// all partitions within it, and is now the broker's choice in every one.
func (t *Turns) Taken(now time.Time, held, whole, alone bool) {
	inOrder := held && (whole || alone && !t.shared)
	t.shared, t.retakeAt = !inOrder || !alone, time.Time{}
	switch {
	case inOrder:
		t.retakes = 0
	case t.retakes < maxRetakes:
		t.retakeAt = now.Add(retakeAfter << t.retakes)
		t.retakes++
	}
}
