package sac

import "time"

// EventKind says what has happened to a [Seat].
type EventKind uint8

// The events.
const (
	// Tick is only time passing.
	Tick EventKind = iota
	// Wanted brings a new [Want].
	Wanted
	// Requeued asks the seat to go to the end of the lock's line. If it has the lock, its term ends first.
	Requeued
	// Joined says that the broker has taken the seat's subscription to the lock.
	Joined
	// Updated is the broker's word on that subscription.
	Updated
	// Shaken says that the shake that a plan has asked for is over.
	Shaken
	// Disconnected says that the lock's connection is gone.
	Disconnected
	// LeaderMoved says that the partition's leader is on another node than before.
	LeaderMoved
	// Returned ends a poll with its observation, and Failed without one.
	Returned
	Failed
	// Finished says that the term has ended and will commit nothing more.
	Finished
	// Closed asks the seat to leave for good.
	Closed
)

// Event is something that has happened to a [Seat].
type Event struct {
	Kind EventKind
	// Want goes with Wanted, Correlation and Active with Updated, and Observation with Returned.
	Want        Want
	Correlation uint32
	Active      bool
	Observation Observation
	// Pause goes with Failed, and is the least time until the next poll.
	Pause time.Duration
}

// Moment is how things stand at an event.
type Moment struct {
	Now time.Time
	// Heard is when the lock's connection last brought anything, or zero if there is none.
	Heard time.Time
	// The rest is about the term, if there is one. Busy says that a handler is at
	// work, and Behind that there may be messages that are not committed.
	Busy, Behind bool
	// Committed is the last offset that is stored, and Attempted the last that may be.
	Committed, Attempted int64
}

// Plan is what the caller must do after an event, in the order of the fields.
type Plan struct {
	// Hold says that no handler may start, and nothing be committed, until a plan
	// says otherwise.
	Hold bool
	// Abort ends the term at once. It must not commit.
	Abort bool
	// Drain has the term finish the work in hand, and commit.
	Drain bool
	// Answer lists the broker's updates to answer.
	Answer []uint32
	// Leave unsubscribes from the lock, and Join subscribes to it.
	Leave, Join bool
	// Poll, if not nil, is run and answered with Returned or Failed. There is one
	// at a time.
	Poll *Poll
	// Ownerless says that the partition seems to have no owner. Reconnect asks for the
	// connection of the former subscription to be ended, in case the broker has kept it.
	// Press asks for one more subscription, so that the broker comes to choose this seat.
	Ownerless, Reconnect, Press bool
	// Shake asks for more subscriptions, [ShakeEvery] apart, until the broker has chosen one of them or
	// [ShakeLimit] has passed. They then end again. The seat hears nothing of them but Shaken.
	Shake bool
	// PassedOver says that the seat is the heir, and that the broker seems to prefer another client's member.
	// Queued says that the seat has taken a new place in the line, which may call for a line-up.
	PassedOver, Queued bool
	// Start begins a term. Its end, however it comes, is told with Finished. Begun goes
	// with it, and says that the group has owned the partition before.
	Start, Begun bool
	// Wake is when to send a Tick, if no other event comes first. Zero is never.
	Wake time.Time
	// Done says that the seat has left for good.
	Done bool
}
