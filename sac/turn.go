package sac

import "time"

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
	// ReorderEvery spaces out the turns that a member takes on suspicion, unless it has
	// lost a lock in between. Another client's members show no sign of taking over, and
	// would cause them for ever.
	ReorderEvery = time.Minute

	// noticeTime is how long a holder needs to hear of a deactivation, and say so.
	noticeTime = 100 * time.Millisecond
	// successionTime is how long a successor then needs.
	successionTime = 300 * time.Millisecond
)

// Settled reports whether a partition that has this beacon, some time after a join
// or leave, has no hand-over under way.
func (b Beacon) Settled(after time.Duration) bool {
	return b.is(held) && after >= noticeTime || !b.is(leaving) && after >= successionTime
}
