package sac

import (
	"math/rand/v2"
	"time"
)

// state is how far a seat has got in having the partition. docs/groups.md draws them.
type state uint8

const (
	standby   state = iota // it watches the partition
	claiming               // it has stored a claim, and waits for the holder's answer
	taking                 // it is storing the claim that says that it starts
	marking                // it is storing its first heartbeat
	holding                // a term is running
	draining               // the term is finishing its work and committing
	releasing              // it is storing its last heartbeat
	aborting               // the term is ending without a commit
	lapsed                 // it has no term, and starts one if nobody else has
)

// Seat is one consumer's place in a group, in one partition. It is not safe for
// concurrent use.
//
// A term is one stretch of ownership: read the stored offset, handle messages, commit.
type Seat struct {
	self      MemberID
	random    *rand.Rand
	lookEvery time.Duration
	at        Moment // of the event being taken
	plan      Plan   // for it

	state     state
	since     time.Time // when it last changed
	want      Want
	wantedAt  time.Time // when that last changed
	terms     uint64    // that it has tried to start
	closing   bool
	closedAt  time.Time
	troubleAt time.Time // when the lock's connection or a poll last failed
	movedAt   time.Time // when the partition's leader last moved
	nextAt    time.Time // no poll leaves sooner
	out       *flight   // the poll that has yet to return

	lock        lock
	requeued    bool // its next subscription calls for no line-up
	startedOver bool // it has pressed in vain and joined again, since it became the heir or last had a long term
	watchdog
	claimant
	holder
}

// flight is a poll, and how things stood when it left.
type flight struct {
	Poll
	Moment
	losses   int  // of the lock
	yielding bool // the broker had deactivated the seat
	outdated bool // the state has changed since
}

// NewSeat returns a member's seat, which wants nothing yet. While nothing seems wrong, a
// standby runs a poll about once in lookEvery.
func NewSeat(self MemberID, lookEvery time.Duration, random rand.Source) *Seat {
	return &Seat{self: self, random: rand.New(random), lookEvery: lookEvery}
}

// Step takes an event, and says what to do.
func (s *Seat) Step(e Event, at Moment) Plan {
	s.at, s.plan = at, Plan{}
	if s.since.IsZero() {
		s.standBy()
		s.scheduleLook()
	}
	s.take(e)
	for {
		before := s.state
		s.advance()
		if s.state == before {
			break
		}
	}
	s.tendLock()
	s.plan.Hold = !s.hasTerm() || !s.hasLease()
	s.plan.Done = s.closing && s.state == standby && !s.lock.requested
	s.plan.PassedOver = s.behindOthers()
	s.plan.Wake = s.wake()
	return s.plan
}

func (s *Seat) take(e Event) {
	switch e.Kind {
	case Tick:
	case Wanted:
		s.wanted(e.Want)
	case Requeued:
		if s.lock.joined() {
			s.lock.spent, s.lock.vacates, s.requeued = true, true, true
		}
	case Joined:
		if s.lock.requested {
			s.lock.joinedAt, s.plan.Queued, s.requeued = s.at.Now, !s.requeued, false
		}
		s.hurry()
	case Updated:
		s.updated(e.Correlation, e.Active)
		s.hurry()
	case Shaken:
		s.lock.shaking = false
		if !s.waiting.IsZero() { // The owner gets its time again.
			s.waiting = s.at.Now
		}
		s.hurry()
	case Disconnected:
		s.leaveLock(0)
		s.lock.losses++
		if s.state == releasing && !s.ousted { // The broker may keep the lock, and choose nobody.
			s.parting = abandoned
		}
		s.troubleAt = s.at.Now
	case LeaderMoved:
		s.troubleAt, s.movedAt, s.nextAt = s.at.Now, s.at.Now, s.at.Now
	case Returned:
		s.returned(e.Observation)
	case Failed:
		s.failed(e.Pause)
	case Finished:
		s.finished()
	case Closed:
		s.closing, s.closedAt = true, s.at.Now
	}
}

func (s *Seat) wanted(w Want) {
	if w.Mine && w.Places < s.want.Places && s.lock.presses > 0 { // Its places may be in another's way.
		s.lock.spent, s.lock.vacates = true, true
	}
	s.want, s.wantedAt = w, s.at.Now
	s.warned, s.reassured, s.retried, s.startedOver = false, false, false, s.startedOver && w.Mine
	if w.Mine || s.state != standby {
		s.nextAt, s.withdrawAt = s.at.Now, time.Time{}
	}
}

// hurry has a seat that waits look at once, since its place at the lock has changed.
func (s *Seat) hurry() {
	if s.state == standby || s.state == claiming {
		s.nextAt = s.at.Now
	}
}

// advance does what the state calls for now, which may be to enter another.
func (s *Seat) advance() {
	if s.lock.yielding() && s.past(s.lock.revokedAt.Add(answerLimit)) {
		s.leaveLock(rejoinAfter)
		s.supersede()
	}
	switch s.state {
	case standby:
		s.watch()
	case claiming, taking, marking:
		s.pursue()
	case holding, draining, lapsed:
		s.keep()
	case releasing:
		s.release()
	case aborting:
	}
}

func (s *Seat) returned(r Observation) {
	f := *s.out
	s.out = nil
	if f.outdated {
		return
	}
	switch s.state {
	case standby:
		s.looked(f, r)
	case claiming:
		s.claimed(f, r)
	case taking, marking:
		s.took(f, r)
	case holding, draining, lapsed:
		s.checked(f, r)
	case releasing:
		s.standBy()
	case aborting:
	}
}

// failed goes back to a step that rests on nothing read before the failure. A claimant's
// wait starts again, since the holder may have been cut off too.
func (s *Seat) failed(pause time.Duration) {
	s.out, s.troubleAt, s.owes = nil, s.at.Now, false
	switch starting := s.state == taking || s.state == marking; {
	case starting && s.vacant:
		s.enter(taking)
	case starting || s.state == claiming:
		s.standBy()
	}
	s.nextAt = s.at.Now.Add(max(pause, soon))
}

func (s *Seat) enter(next state) {
	s.state, s.since, s.nextAt = next, s.at.Now, s.at.Now
	if s.out != nil {
		s.out.outdated = true
	}
}

func (s *Seat) send(p Poll) {
	s.out = &flight{Poll: p, Moment: s.at, losses: s.lock.losses, yielding: s.lock.yielding()}
	s.plan.Poll = &p
}

// wake is the next time at which the seat may have something to do unasked, or zero.
func (s *Seat) wake() (first time.Time) {
	consider := func(t time.Time) {
		if t.After(s.at.Now) && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	consider(s.lock.awayUntil)
	if s.lock.yielding() {
		consider(s.lock.revokedAt.Add(lease))
		consider(s.lock.revokedAt.Add(answerLimit))
	}
	switch s.state {
	case standby, releasing:
		consider(s.nextAt)
		consider(s.inLineAt().Add(lingerFor))
		consider(s.placedAt().Add(pressEvery))
		consider(s.closedAt.Add(ChangeEvery))
		if s.out != nil || s.state == releasing {
			consider(s.since.Add(releaseLimit))
		}
	case claiming, taking, marking:
		consider(s.nextAt)
	case holding, draining, lapsed:
		for _, t := range []time.Time{s.checkAt(), s.pulseAt, s.abortAt(), s.renewedAt.Add(heardLasts), s.renewedAt.Add(lease)} {
			consider(t)
		}
	case aborting:
	}
	return first
}

func (s *Seat) hasTerm() bool { return s.state == holding || s.state == draining }

func (s *Seat) past(t time.Time) bool { return !s.at.Now.Before(t) }

// ready reports whether a poll can leave now.
func (s *Seat) ready() bool { return s.out == nil && s.past(s.nextAt) }

func (s *Seat) within(d time.Duration, of time.Time) bool {
	return !of.IsZero() && s.at.Now.Sub(of) < d
}
