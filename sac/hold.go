package sac

import "time"

// holder is a seat's state while it has the partition.
//
// Its lease runs from the last moment at which it knows that no claimant's patience had
// begun to run: it had the lock and heard from the broker, or it read that there was no
// new claim, or it answered one.
type holder struct {
	heartbeat Heartbeat // the latest that it has tried to store
	parting   status    // of its last

	lockedAt     time.Time // when it last had the lock, or else began
	saidUnlocked bool      // the stored heartbeat may say that it has none

	seen, answered Claim     // the latest that it has read, and that needs no more heartbeats
	seenAt         time.Time // when that poll left
	owes           bool      // a heartbeat, for the one that it has read
	challengedAt   time.Time // by its heir

	asked      bool // one of Warren's members waits for the hand-over
	ousted     bool // the broker has chosen somebody else
	superseded bool // another member has taken the partition

	renewedAt     time.Time
	checkedAt     time.Time // when it last knew that no claim was waiting
	checkedLosses int       // of the lock, by then
	triedLosses   int       // by when its latest poll left

	pulseAt        time.Time // when the next sign of life is due
	pulseCommitted int64
}

func (s *Seat) hold(f flight, r Observation) {
	s.holder = holder{heartbeat: s.heartbeat, answered: r.Claim, lockedAt: s.at.Now, triedLosses: f.losses}
	s.stalls = 0
	s.renewLease(f)
	s.start(s.before.Heartbeat != 0)
}

func (s *Seat) start(begun bool) {
	s.enter(holding)
	s.plan.Start, s.plan.Begun = true, begun
	s.pulseAt, s.nextAt = s.at.Now.Add(s.heartbeat.due()), s.at.Now.Add(pollEvery)
}

// hasLease is false after a loss of the lock until the holder has looked, since another
// client's member would have started at once.
func (s *Seat) hasLease() bool {
	return s.checkedLosses == s.lock.losses && s.within(lease, s.renewedAt)
}

// locked reports whether any claimant must be long in patience.
func (s *Seat) locked() bool { return s.lock.held() && !s.saidUnlocked }

// trustsLock reports whether word from the broker renews the lease.
func (s *Seat) trustsLock() bool {
	return s.locked() && !s.owes && s.within(lockLasts, s.checkedAt)
}

// abortAt is when a term whose lease is not renewed must end.
func (s *Seat) abortAt() time.Time {
	limit := s.renewedAt.Add(abortAfter)
	if s.locked() {
		limit = s.checkedAt.Add(lockedAbortAfter)
	}
	if idle := s.renewedAt.Add(giveUpAfter); !s.at.Busy && idle.After(limit) {
		return idle
	}
	return limit
}

// alert reports whether the holder has cause to read the claim often.
func (s *Seat) alert() bool {
	expectsHeir := !s.want.Mine && s.within(longPatience, s.wantedAt)
	return expectsHeir || s.state == lapsed || !s.trustsLock() || !s.hasLease() || !s.within(heardLasts, s.renewedAt)
}

// checkAt is when the holder next reads the claim.
func (s *Seat) checkAt() time.Time {
	switch {
	case s.triedLosses != s.lock.losses:
		return s.at.Now
	case s.state == holding && s.lock.yielding() && !s.checkedAt.After(s.lock.revokedAt):
		return later(s.seenAt.Add(soon), s.troubleAt.Add(soon))
	case s.alert():
		return s.nextAt
	case s.at.Behind:
		return later(s.nextAt, s.checkedAt.Add(lease))
	default:
		return later(s.nextAt, together(s.checkedAt.Add(idleEvery), idleEvery))
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// together moves a time back to a whole multiple of every. What idle seats do then costs
// the broker and the client one waking between them.
func together(t time.Time, every time.Duration) time.Time {
	return t.Add(-time.Duration(t.UnixNano()) % every)
}

func (s *Seat) keep() {
	if s.trustsLock() {
		s.renewedAt = later(s.renewedAt, s.at.Heard)
	}
	if s.lock.held() {
		s.lockedAt = s.at.Now
	}
	if s.lock.yielding() {
		s.ousted = s.ousted || !s.within(lease, s.lock.revokedAt) // It has not found out why in time.
		s.lock.spent = s.lock.spent || !s.want.Mine
	}
	switch {
	case s.state == lapsed && s.closing:
		s.standBy()
		return
	case s.state == lapsed || s.plan.Start: // There is no term yet.
	case s.past(s.abortAt()):
		s.plan.Abort = true
		s.enter(aborting)
		return
	case s.state == holding && (s.closing || s.asked || s.ousted || s.lock.vacates && s.lock.held() || s.displaced()):
		s.plan.Drain, s.state = true, draining
	}
	if s.out != nil {
		return
	}
	// A heartbeat could overwrite a new holder's, unless it follows a fresh observation.
	s.owes = s.owes && s.within(lease, s.seenAt)
	step, due := s.pulse()
	status, news := s.status()
	switch {
	case (due || news && s.past(s.nextAt)) && s.hasLease() || s.owes && s.past(s.nextAt):
		s.heartbeat, s.saidUnlocked = s.heartbeat.next(status, step), s.saidUnlocked || status == unlocked
		s.send(Poll{Heartbeat: s.heartbeat})
		s.triedLosses = s.lock.losses
	case s.past(s.checkAt()):
		s.send(Poll{Routine: !s.alert() && !s.at.Behind})
		s.triedLosses = s.lock.losses
	}
	if s.past(s.pulseAt) {
		s.pulseAt, s.pulseCommitted = together(s.at.Now.Add(s.heartbeat.due()), RollEvery), s.at.Committed
	}
}

// displaced reports whether another client's member probably has the lock that the holder is waiting
// to get back. An idle one does not show itself by commits, and both would handle the next message.
func (s *Seat) displaced() bool {
	switch {
	case !s.lock.joined() || s.lock.held():
		return false
	case s.want.Mixed && !s.within(lostLockLasts, s.movedAt):
		return !s.within(choiceLimit, s.lock.joinedAt)
	default: // The broker may be keeping the lock for a lost node.
		return !s.at.Behind && !s.within(lostLockLasts, s.lock.joinedAt)
	}
}

// status gives the next heartbeat's, and whether that is news. A holder says that it has
// no lock once that has lasted, so that its heir need not wait for the lock if it dies.
func (s *Seat) status() (next status, news bool) {
	if s.within(idleEvery, s.lockedAt) {
		return held, s.saidUnlocked
	}
	return unlocked, !s.heartbeat.is(unlocked)
}

// pulse gives the next heartbeat's step, and whether that heartbeat is due unasked. It is
// due ever more seldom while the term is behind and commits nothing. A term that is
// caught up stores none.
func (s *Seat) pulse() (step int, due bool) {
	switch stalled := s.at.Committed == s.pulseCommitted; {
	case s.state == lapsed || !s.past(s.pulseAt):
	case stalled && s.at.Behind:
		return min(s.heartbeat.step()+1, maxStep), true
	case !stalled && s.heartbeat.step() > 0:
		return 0, true
	}
	return s.heartbeat.step(), false
}

// checked takes the observation that a holder has read.
func (s *Seat) checked(f flight, r Observation) {
	if f.Heartbeat != 0 && s.owes {
		s.answered, s.owes = s.seen, false
	}
	s.seen, s.seenAt, s.nextAt = r.Claim, f.Now, f.Now.Add(pollEvery)
	claimed, mine := r.Claim != s.answered, r.Heartbeat.sameHolder(s.heartbeat)
	// No member that reads claims has started since this seat did, or none was chosen.
	rightful := !claimed && (s.lock.held() || r.Claim == s.claim && r.Heartbeat < 0)
	if claimed && r.Claim.purpose() == take || !mine && !rightful {
		s.supersede()
		return
	}
	if s.lock.chosen() {
		s.heeded = r.Claim
	}
	if mine {
		s.saidUnlocked = r.Heartbeat.is(unlocked) || s.saidUnlocked && r.Heartbeat != s.heartbeat
	}
	if claimed && r.Claim.isHeirsChallenge() {
		s.challengedAt = s.at.Now
	}
	s.asked = s.asked || claimed && r.Claim.purpose() == ask
	s.noticeOthers(f, r)
	if claimed || !mine { // Another's heartbeat is a former holder's late word.
		s.owes, s.nextAt = true, s.at.Now
		if f.Heartbeat == 0 {
			return
		}
		s.nextAt = s.at.Now.Add(soon)
	}
	s.renewLease(f)
	if s.state == lapsed {
		s.asked, s.ousted = false, false // The claimant asks again, by when the term can commit.
		s.start(true)
	}
}

// noticeOthers decides whether the broker has given the partition to another client's
// member, which stores no claim.
func (s *Seat) noticeOthers(f flight, r Observation) {
	switch {
	case s.state == lapsed:
	case !s.lock.held():
		// It shows itself by its commits. So does a former holder that wakes, so the term
		// ends in good order, and nothing need be repeated.
		s.ousted = s.ousted || r.Stored && (r.Offset < f.Committed || r.Offset > s.at.Attempted)
	case s.state != holding || !f.yielding || !s.lock.yielding():
	case s.within(longPatience, s.challengedAt) && !s.want.Mixed: // The heir has subscribed, and will leave again.
		s.leaveLock(rejoinAfter)
	default:
		s.ousted = true
	}
}

// renewLease follows a poll that has found nothing amiss. The lease runs from when it left.
func (s *Seat) renewLease(f flight) {
	s.checkedAt, s.checkedLosses, s.renewedAt = f.Now, f.losses, later(s.renewedAt, f.Now)
}

// supersede gives the partition up without a word.
func (s *Seat) supersede() {
	s.superseded = true
	switch {
	case s.plan.Start: // The term has yet to begin, so there is none to abort.
		s.plan.Start, s.plan.Begun = false, false
		s.standBy()
	case s.hasTerm():
		s.plan.Abort = true
		s.enter(aborting)
	case s.state != aborting:
		s.standBy()
	}
}

// finished takes the end of the term. Unless the broker has chosen somebody else already,
// the seat then leaves the lock for a moment, so that it can.
func (s *Seat) finished() {
	switch {
	case s.state == aborting && !s.superseded:
		s.enter(lapsed)
		return
	case s.state == aborting:
		s.standBy()
		return
	}
	// After a short term, its rival may be another roster's member that presses too.
	s.startedOver = s.startedOver && s.within(brokerWait, s.since)
	s.lock.spent = s.lock.spent || s.asked || !s.ousted && s.lock.chosen()
	s.parting = abandoned
	if s.lock.held() || s.ousted {
		s.parting = released
	}
	if s.within(abortAfter, s.renewedAt) {
		s.enter(releasing)
	} else {
		s.standBy()
	}
}

func (s *Seat) release() {
	switch {
	case !s.within(releaseLimit, s.since):
		s.standBy()
	case s.ready():
		step := 0
		if s.ousted && !s.asked && s.want.Mine {
			step = oustedStep
		}
		s.heartbeat = s.heartbeat.next(s.parting, step)
		s.send(Poll{Heartbeat: s.heartbeat})
	}
}
