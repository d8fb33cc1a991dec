package sac

import "time"

// A holder's lease runs from the last moment at which it knows that no claimant's
// patience had begun to run: it had the broker's lock and heard from the broker, or it
// read that there was no new claim, or it answered one.

const (
	// leaseLasts is how long after a renewal a holder starts handlers and commits.
	leaseLasts = time.Second
	// abortAfter is when it ends the context of a handler that is still running.
	abortAfter = 1300 * time.Millisecond
	// lockedAbortAfter takes its place, from the last look at the claim, for a holder
	// that has the broker's lock as far as it knows. Only a challenge can come then.
	lockedAbortAfter = 6500 * time.Millisecond
	// giveUpAfter is when it ends a term that has no handler running.
	giveUpAfter = 10 * time.Second

	// checkEvery is how often a holder reads the claim if it has no lock, or has not
	// heard from the broker for heardLasts.
	checkEvery = 250 * time.Millisecond
	heardLasts = 600 * time.Millisecond
	// behindEvery is how often it does otherwise while it has work, and idleEvery
	// without. After checkLasts with no answer, the lock renews no lease.
	behindEvery = time.Second
	idleEvery   = 4 * time.Second
	checkLasts  = 5 * time.Second

	// leavingAfter is how long a hand-over goes on before the heartbeat says so.
	leavingAfter = 30 * time.Millisecond
	// releaseLimit bounds the wait for the last heartbeat, without which a successor
	// only waits longer.
	releaseLimit = 3 * time.Second
)

// doubt is whether the lock was lost after the lease was renewed. Another client's member would
// start at once then, so the holder looks before it goes on.
type doubt uint8

const (
	noDoubt      doubt = iota
	beingChecked       // a poll has left since
	unchecked
)

// holder is a seat's state while it has the partition.
type holder struct {
	heartbeat  Heartbeat // the latest that it has tried to store
	answered   Claim     // the latest that needs no more heartbeats
	owes       bool      // a heartbeat, for the claim in the latest observation
	asked      bool      // a claimant waits for the hand-over
	superseded bool      // another member has taken the partition
	parting    status    // of its last heartbeat
	renewedAt  time.Time
	checkedAt  time.Time // when it last knew that no challenge was waiting

	pulseAt        time.Time // when the next sign of life is due
	pulseCommitted int64
}

func (s *Seat) hold(r Observation) {
	s.holder = holder{heartbeat: s.heartbeat, answered: r.Claim}
	s.renewLease()
	s.recovered()
	s.start(s.before.Heartbeat != 0)
}

func (s *Seat) start(begun bool) {
	s.enter(holding)
	s.plan.Start, s.plan.Begun = true, begun
	s.pulseAt, s.nextAt = s.at.Now.Add(s.heartbeat.due()), s.at.Now.Add(checkEvery)
}

func (s *Seat) hasLease() bool { return s.doubt == noDoubt && !s.reached(s.renewedAt.Add(leaseLasts)) }

func (s *Seat) keepHold() {
	trusted := s.locked() && !s.owes && s.within(checkLasts, s.checkedAt)
	if trusted && s.at.Heard.After(s.renewedAt) {
		s.renewedAt = s.at.Heard
	}
	switch {
	case s.ownership == lapsed:
		if s.closing {
			s.vacate()
			return
		}
	case s.plan.Start: // The term has yet to begin.
	case s.outOfTime():
		s.plan.Abort = true
		s.enter(aborting)
		return
	case s.ownership == holding && (s.closing || s.asked || s.yielding()):
		s.plan.Drain, s.ownership, s.since = true, draining, s.at.Now
	}
	if s.poll != nil {
		return
	}
	// A heartbeat could overwrite a new holder's, unless it follows a fresh observation.
	s.owes = s.owes && s.within(leaseLasts, s.observationAt)
	if next, due := s.pulse(); due && s.hasLease() || s.owes && s.reached(s.nextAt) {
		s.heartbeat = next
		s.send(Poll{Heartbeat: next})
		return
	}
	urgent := !trusted || s.doubt != noDoubt || s.ownership == lapsed || s.reached(s.renewedAt.Add(heardLasts))
	routine := together(s.checkedAt.Add(idleEvery))
	if s.at.Behind {
		routine = s.checkedAt.Add(behindEvery)
	}
	if s.doubt == unchecked || (urgent || s.reached(routine)) && s.ready() {
		s.send(Poll{Routine: !urgent && !s.at.Behind})
	}
}

// together moves a time back to when idle seats all run their polls, which then cost
// the broker and the client one waking between them.
func together(t time.Time) time.Time { return t.Add(-time.Duration(t.UnixNano()) % idleEvery) }

func (s *Seat) outOfTime() bool {
	limit := s.renewedAt.Add(abortAfter)
	if s.locked() {
		limit = s.checkedAt.Add(lockedAbortAfter)
	}
	return s.reached(limit) && (s.at.Busy || s.reached(s.renewedAt.Add(giveUpAfter)))
}

// pulse gives the next heartbeat, and whether it is due unasked. That is when a
// hand-over takes time, and ever more seldom while the term is behind and commits
// nothing. A term that is caught up stores none.
func (s *Seat) pulse() (next Heartbeat, due bool) {
	step := s.heartbeat.step()
	switch {
	case s.ownership == draining && s.reached(s.since.Add(leavingAfter)) && !s.heartbeat.is(leaving):
		return s.heartbeat.next(leaving, step), true
	case s.ownership != lapsed && s.reached(s.pulseAt):
		stalled := s.at.Committed == s.pulseCommitted
		if stalled && s.at.Behind {
			step, due = min(step+1, maxStep), true
		} else if !stalled && step > 0 {
			step, due = 0, true
		}
		s.pulseAt, s.pulseCommitted = s.at.Now.Add(Heartbeat(step).due()), s.at.Committed
	}
	if s.heartbeat.is(leaving) {
		return s.heartbeat.next(leaving, step), due
	}
	return s.heartbeat.next(held, step), due
}

// checked takes the observation that a holder has read.
func (s *Seat) checked(e Poll, r Observation) {
	if e.Heartbeat != 0 && s.owes {
		s.answered, s.owes = s.observation.Claim, false
	}
	claimed := r.Claim != s.answered
	// Another client's member shows itself only by its commits. So does a former holder
	// that wakes, so the term ends in good order, and nothing need be repeated.
	foreign := s.ownership != lapsed && r.Stored && (r.Offset < s.sent.Committed || r.Offset > s.at.Attempted)
	s.asked = s.asked || foreign && !s.locked()
	s.plan.Shared = claimed
	mine := r.Heartbeat.sameHolder(s.heartbeat)
	// No member that reads claims has started since this seat did, or none was chosen.
	rightful := !claimed && (s.locked() || r.Claim == s.claim && r.Heartbeat < 0)
	s.nextAt = s.sent.Now.Add(checkEvery)
	switch {
	case claimed && r.Claim.purpose() == take, !mine && !rightful:
		s.observation = r // This claim is older than the seat's stepping down, so it shows no successor.
		s.supersede()
		return
	case claimed || !mine: // Another's heartbeat is a former holder's late word.
		s.owes, s.nextAt = true, s.at.Now
		s.asked = s.asked || claimed && r.Claim.purpose() == ask
		if e.Heartbeat == 0 {
			return
		}
		s.nextAt = s.at.Now.Add(askEvery)
	}
	s.renewLease()
	if s.ownership == lapsed {
		s.asked = false // The claimant asks again, by when the term can commit.
		s.start(true)
	}
}

// renewLease follows a poll that has found nothing amiss. The lease runs from when it left.
func (s *Seat) renewLease() {
	s.checkedAt = s.sent.Now
	if s.sent.Now.After(s.renewedAt) {
		s.renewedAt = s.sent.Now
	}
	if s.doubt == beingChecked {
		s.doubt = noDoubt
	}
}

// supersede gives the partition up without a word.
func (s *Seat) supersede() {
	s.superseded = true
	if s.plan.Start { // The term has yet to begin, so there is none to abort.
		s.plan.Start, s.plan.Begun = false, false
		s.vacate()
		return
	}
	switch s.ownership {
	case holding, draining:
		s.plan.Abort = true
		s.enter(aborting)
	case aborting, vacant:
	default:
		s.vacate()
	}
}

// finished takes the end of the term. One that ends unasked takes the seat out of
// the group for a moment, so that another member can have the partition.
func (s *Seat) finished() {
	switch {
	case s.ownership == aborting && !s.superseded:
		s.enter(lapsed)
	case s.ownership == aborting:
		s.vacate()
	default:
		s.parting = abandoned
		if s.locked() || s.asked {
			s.parting = released
		}
		if s.ownership == holding && s.locked() {
			s.rejoin((*member).Close)
		}
		if s.within(abortAfter, s.renewedAt) {
			s.enter(releasing)
		} else {
			s.vacate()
		}
	}
}

func (s *Seat) release() {
	switch {
	case s.reached(s.since.Add(releaseLimit)):
		s.vacate()
	case s.ready():
		s.heartbeat = s.heartbeat.next(s.parting, 0)
		s.send(Poll{Heartbeat: s.heartbeat})
	}
}
