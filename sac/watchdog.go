package sac

import "time"

// watchdog is a standby's state.
//
// The roster and the broker can both leave a partition without an owner: its heir may be
// frozen or unable to reach it, the broker waits a minute for the subscribers of a failed
// node, and it can choose a subscriber and not tell it. So every standby watches for
// messages that wait while neither the heartbeat nor the offset changes.
type watchdog struct {
	last     Observation
	lastSeen bool
	changing bool      // the last look found a new sign of life
	commits  int       // times that the offset has moved since the heartbeat last did
	idle     bool      // the last look found that no message waits
	waiting  time.Time // since when messages have waited with no new sign; zero if none do
	stalls   int       // times that it has gone to the lock for that, with no sign since

	// Since the seat's want last changed, a holder that the roster has lost has been
	// challenged, and has turned out to need no more of that.
	warned, reassured bool
	retried           bool // since then it has also had the broker choose anew for an idle partition
	// withdrawAt is when it is to say that it has left the lock, by when the broker has seen that too.
	// If its coming had made another seat step down, the broker may have chosen that one again
	// without telling it.
	withdrawAt time.Time
	heeded     Claim // the latest withdrawal that needs nothing of it
}

func (s *Seat) standBy() {
	s.watchdog = watchdog{stalls: s.stalls, warned: s.warned, reassured: s.reassured, retried: s.retried, heeded: s.heeded}
	s.enter(standby)
}

func (s *Seat) watch() {
	switch {
	case s.closing || s.lock.yielding() || s.lock.spent || s.lock.fleeting() || !s.ready():
	case s.lock.chosen():
		if s.needsLock() {
			s.send(Poll{})
		}
	default:
		s.send(Poll{Routine: true, Look: true, Peek: !s.changing && s.waiting.IsZero() && !s.inheriting()})
	}
}

// inheriting reports whether the seat has yet to find out if a holder that is gone has stopped.
func (s *Seat) inheriting() bool { return s.want.Mine && s.want.Gone && !s.reassured }

// looked takes what a standby has read, and claims the partition if it should.
func (s *Seat) looked(f flight, r Observation) {
	b := r.Heartbeat
	if f.Look {
		s.noteSigns(f, r)
	}
	switch {
	case s.closing || s.lock.spent || s.lock.yielding() || s.lock.fleeting():
	case s.mayTake(b):
		s.startTaking(r)
	case b.hasHolder() && s.mayAsk(b):
		s.startClaim(ask, r)
	case b.hasHolder() && (s.lock.chosen() || s.inheriting() && s.isHeirOf(b)):
		s.startClaim(challenge, r)
	case b.hasHolder() && b == s.mark: // It has lost a race to start, and the winner may have stopped too.
		s.startClaim(challenge, r)
	case !f.Look: // It has lost the lock meanwhile, or has stored its withdrawal.
	case !s.past(s.withdrawAt):
		s.nextAt = s.withdrawAt
	case !s.withdrawAt.IsZero():
		s.withdrawAt, s.heeded = time.Time{}, newClaim(s.random.Uint64(), withdraw)
		s.send(Poll{Claim: s.heeded})
	case !b.hasHolder() && s.lock.steppedDown && !s.want.Mixed && r.Claim.purpose() == withdraw && r.Claim != s.heeded:
		s.heeded, s.lock.spent = r.Claim, true
	case s.stalled(s.challengeAfter(b)) && (b.hasHolder() || b.is(abandoned) || b <= 0 && s.within(lostLockLasts, s.troubleAt)):
		s.startClaim(challenge, r)
	case !b.hasHolder() && s.stalled(max(longPatience, b.due()+longPatience/2)): // The official client commits every 5 s.
		s.stalls++
		s.waiting, s.plan.Ownerless, s.plan.Reconnect = time.Time{}, true, s.stalls > 1
		switch {
		case s.lock.shaking: // To leave now could lose the hand-over that it is waiting for.
		case s.mayShake():
			s.shake()
		default:
			s.lock.spent = s.lock.requested
		}
	case !b.hasHolder() && s.stalls > stallsBeforePressing && s.lock.joined() && s.stalled(choiceLimit):
		s.press()
		s.scheduleLook()
	case s.mayBeLost() && !s.want.ShakeAt.IsZero() && s.past(s.want.ShakeAt) && s.passedOver(pressEvery):
		s.retried = true
		s.shake()
	case s.mayBeLost() && !s.want.Mixed && !s.lock.steppedDown && s.passedOver(choiceLimit):
		s.retried, s.lock.spent = true, true
	default:
		s.warned, s.reassured = true, true
		s.scheduleLook()
	}
}

// mayBeLost reports whether the broker may have lost the hand-over of an idle partition.
func (s *Seat) mayBeLost() bool {
	return s.idle && !s.last.Heartbeat.hasHolder() && s.commits == 0 && !s.retried && !s.lock.shaking
}

// mayShake reports whether the heir is to shake a stalled partition's lock. Joining again would not do,
// since the broker may choose the same member of another client with the heir and without it. One
// commit may be from stepping down, but after two that member is probably just slow.
func (s *Seat) mayShake() bool {
	return s.want.Mixed && s.lock.joined() && !s.lock.steppedDown && s.commits < 2 && s.stalls <= 2
}

// behindOthers reports whether only another client's member explains why the heir has not been chosen.
func (s *Seat) behindOthers() bool {
	switch b := s.last.Heartbeat; {
	case !s.passedOver(pressEvery):
		return false
	case b.hasHolder(): // One that has left the roster may still be finishing its work.
		return !b.tagged() || !s.within(brokerWait, s.inLineAt())
	default: // An idle one shows no sign. Nor does a lock that the broker keeps for a lost node.
		return s.commits > 0 || s.idle && (s.retried || s.lock.steppedDown) && !s.within(lostLockLasts, s.troubleAt)
	}
}

func (s *Seat) noteSigns(f flight, r Observation) {
	s.changing = s.lastSeen && (r.Heartbeat != s.last.Heartbeat || r.Offset != s.last.Offset)
	if r.Heartbeat != s.last.Heartbeat {
		s.commits = 0
	} else if s.changing {
		s.commits++
	}
	s.last, s.lastSeen, s.idle = r, true, f.Peek && r.Last <= r.Offset
	switch {
	case s.changing:
		s.waiting, s.stalls = time.Time{}, 0
	case f.Peek && r.Last > r.Offset:
		s.waiting = s.at.Now
	}
}

func (s *Seat) stalled(d time.Duration) bool { return !s.waiting.IsZero() && !s.within(d, s.waiting) }

// challengeAfter is how long messages wait before the seat asks for a sign of life.
func (s *Seat) challengeAfter(b Heartbeat) time.Duration {
	if b.hasHolder() {
		return b.due() + shortPatience
	}
	return shortPatience
}

// scheduleLook spreads the looks out, unless something may be wrong or about to change.
func (s *Seat) scheduleLook() {
	every := s.lookEvery
	if s.want.Mine {
		every = min(every, idleEvery)
	}
	// Until the broker has taken its subscription, looks would only slow that down.
	expects := s.want.Mine && (s.within(lostLockLasts, s.wantedAt) && (s.lock.joined() || !s.lock.requested || s.want.Gone) || s.within(lostLockLasts, s.troubleAt))
	if expects || !s.waiting.IsZero() || s.stalls > 0 {
		every = min(every, 2*pollEvery)
	}
	s.nextAt = s.at.Now.Add(every*3/4 + time.Duration(s.random.Int64N(int64(every/2)+1)))
	if every > 2*idleEvery {
		s.nextAt = together(s.nextAt, idleEvery)
	}
}
