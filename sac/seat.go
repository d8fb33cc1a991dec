package sac

import (
	"math/rand/v2"
	"time"
)

const (
	// answerLimit is when a hand-over is cut short, whatever user code is doing. At
	// 60 s the broker would drop the connection, with all its locks.
	answerLimit = 57 * time.Second
	// rejoinPause is how long a seat stays out after it has left by itself.
	rejoinPause = 500 * time.Millisecond
	// retryPause follows a poll that has failed.
	retryPause = 50 * time.Millisecond
)

// EventKind says what has happened to a [Seat].
type EventKind uint8

// The events.
const (
	// Tick is only time passing.
	Tick EventKind = iota
	// Called asks the seat to join, and Dismissed to leave until it is called again.
	Called
	Dismissed
	// Updated is the broker's word on the current membership.
	Updated
	// Disconnected says that the membership is gone, and with it any lock.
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
	// Correlation and Active go with Updated, and Observation with Returned.
	Correlation uint32
	Active      bool
	Observation Observation
	// Pause goes with Failed, and is how long a standby waits before it looks again.
	Pause time.Duration
}

// Moment is how things stand at an event.
type Moment struct {
	Now time.Time
	// Heard is when the membership's connection last brought anything.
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
	Step
	// Begun goes with Start, and says that the group has owned the partition before.
	Begun bool
	// Join subscribes to the broker's lock, as a new membership.
	Join bool
	// Poll, if not nil, is run and answered with Returned or Failed. There is one
	// at a time.
	Poll *Poll
	// Ownerless says that the seat is joining again, since the partition seems to have
	// no owner. Reorder asks for a turn for the same reason, and Reconnect for the
	// connection of the former membership to be ended, in case the broker has kept it.
	Ownerless, Reorder, Reconnect bool
	// Displaced asks for a turn, since the seat has joined again without one.
	Displaced bool
	// Shared says that another member has claimed the partition.
	Shared bool
	// Wake is when to send a Tick, if no other event comes first. Zero is never.
	Wake time.Time
	// Done says that the seat has left for good.
	Done bool
}

// ownership is how far a seat has got in having the partition.
type ownership uint8

const (
	vacant    ownership = iota // it runs the watchdog
	reading                    // the broker has chosen it, and it is finding the holder
	asking                     // it has stored a claim, and waits for the holder's answer
	taking                     // it is storing the claim that says so
	marking                    // it is storing its first heartbeat
	holding                    // a term is running
	draining                   // the term is finishing its work and committing
	aborting                   // the term is ending without a commit
	lapsed                     // it has no term, and starts one if nobody else has
	releasing                  // it is storing its last heartbeat
)

// Seat is one consumer's place in a group, in one partition, through any number of
// memberships. It is not safe for concurrent use.
type Seat struct {
	random    *rand.Rand
	lookEvery time.Duration
	at        Moment // of the event being taken
	plan      Plan   // for it

	member      *member // nil when not subscribed
	called      bool    // it is to join at joinAt, once it has left
	joinAt      time.Time
	closing     bool
	deactivated time.Time // when the member began to drain
	troubleAt   time.Time // when a membership was last cut off, or a poll failed
	movedAt     time.Time

	doubt         doubt
	ownership     ownership
	since         time.Time   // when ownership last changed
	observation   Observation // the latest
	observationAt time.Time   // when its poll left

	poll     *Poll // is out
	sent     Moment
	outdated bool      // ownership has changed since it left
	nextAt   time.Time // no poll leaves sooner

	silence silence
	watchdog
	claimant
	holder
}

// NewSeat returns a seat that joins when it is called. While nothing seems wrong, a
// standby runs a poll about once in lookEvery.
func NewSeat(lookEvery time.Duration, random rand.Source) *Seat {
	return &Seat{random: rand.New(random), lookEvery: lookEvery}
}

// NeedsCall reports whether the seat is out of the group until it is called.
func (s *Seat) NeedsCall() bool { return s.member == nil && !s.called && !s.closing }

// Step takes an event, and says what to do.
func (s *Seat) Step(e Event, at Moment) Plan {
	s.at, s.plan = at, Plan{}
	if s.since.IsZero() {
		s.vacate()
	}
	s.take(e)
	for before := ownership(255); s.ownership != before; {
		before = s.ownership
		s.reconcile()
	}
	if s.member == nil && s.called && !s.closing && s.reached(s.joinAt) {
		s.member, s.called, s.plan.Join = new(member), false, true
	}
	s.plan.Hold = s.ownership != holding && s.ownership != draining || !s.hasLease()
	s.plan.Done = s.closing && s.ownership == vacant && s.member == nil
	return s.plan
}

func (s *Seat) take(e Event) {
	switch e.Kind {
	case Tick:
	case Called:
		s.called, s.joinAt = s.member == nil || s.member.closing, s.at.Now
	case Dismissed:
		s.called = false
		s.handshake((*member).Close)
	case Updated:
		s.handshake(func(m *member) Step { return m.Update(e.Correlation, e.Active) })
	case Disconnected:
		s.handshake((*member).Disconnect)
		s.called, s.troubleAt, s.doubt = false, s.at.Now, unchecked
	case LeaderMoved:
		s.movedAt, s.troubleAt, s.nextAt = s.at.Now, s.at.Now, s.at.Now
	case Returned, Failed:
		s.returned(e)
	case Finished:
		s.finished()
	case Closed:
		s.closing = true
		s.handshake((*member).Close)
	}
}

// handshake gives the member an event. A member's term is the time that it has the
// broker's lock, so only its answers and its leaving concern the caller.
func (s *Seat) handshake(event func(*member) Step) {
	if s.member == nil {
		return
	}
	step := event(s.member)
	s.plan.Answer = append(s.plan.Answer, step.Answer...)
	if step.Drain {
		s.deactivated = s.at.Now
	}
	if step.Leave {
		s.member, s.plan.Leave = nil, true
	}
}

// rejoin leaves the group for a moment, so that another member can be chosen.
func (s *Seat) rejoin(how func(*member) Step) {
	if s.member != nil && !s.member.closing {
		s.called, s.joinAt = true, s.at.Now.Add(rejoinPause)
	}
	s.handshake(how)
}

// chosen reports whether the broker wants this seat to have the partition.
func (s *Seat) chosen() bool { return s.member != nil && s.member.State() == stateOwner }

// yielding reports whether the seat has the broker's lock and is to give it up.
func (s *Seat) yielding() bool { return s.member != nil && s.member.State() == stateDraining }

// locked reports whether the broker will choose nobody else yet.
func (s *Seat) locked() bool { return s.chosen() || s.yielding() }

func (s *Seat) enter(c ownership) {
	s.ownership, s.since, s.nextAt, s.outdated = c, s.at.Now, s.at.Now, true
}

func (s *Seat) returned(e Event) {
	poll := *s.poll
	s.poll = nil
	switch {
	case e.Kind == Failed:
		s.claimFailed()
		s.troubleAt, s.nextAt, s.owes = s.at.Now, s.at.Now.Add(retryPause), false
		if s.ownership == vacant {
			s.nextAt = s.at.Now.Add(max(e.Pause, retryPause))
		}
		return
	case s.outdated:
	case s.ownership == vacant:
		s.looked(poll, e.Observation)
	case s.ownership <= marking:
		s.claimed(poll, e.Observation)
	case s.ownership == releasing:
		s.vacate()
	default:
		s.checked(poll, e.Observation)
	}
	s.observation, s.observationAt = e.Observation, s.sent.Now
}

// reconcile moves ownership one step towards what the broker and the caller want.
func (s *Seat) reconcile() {
	if s.yielding() && s.reached(s.deactivated.Add(answerLimit)) {
		s.rejoin((*member).Disconnect)
		s.supersede()
	}
	switch s.ownership {
	case vacant:
		// A claim that is on its way must land before the next member is chosen.
		if s.yielding() && (s.poll == nil || s.poll.Claim == 0 || s.reached(s.since.Add(releaseLimit))) {
			s.handshake((*member).Finished)
		}
		if s.chosen() {
			s.enter(reading)
		} else if !s.closing {
			s.watch()
		}
	case reading, asking, taking, marking:
		s.pursueClaim()
	case holding, draining, lapsed:
		s.keepHold()
	case aborting:
	case releasing:
		s.release()
	}
}

// reached reports whether it is t yet, and has the seat woken then if not.
func (s *Seat) reached(t time.Time) bool {
	if !s.at.Now.Before(t) {
		return true
	}
	if s.plan.Wake.IsZero() || t.Before(s.plan.Wake) {
		s.plan.Wake = t
	}
	return false
}

// ready reports whether a poll can leave now.
func (s *Seat) ready() bool { return s.poll == nil && s.reached(s.nextAt) }

func (s *Seat) send(e Poll) {
	s.poll, s.plan.Poll, s.sent, s.outdated = &e, &e, s.at, false
	s.doubt = min(s.doubt, beingChecked)
}

func (s *Seat) within(d time.Duration, of time.Time) bool {
	return !of.IsZero() && s.at.Now.Sub(of) < d
}
