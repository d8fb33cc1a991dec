package sac

import "time"

// MaxPlaces is the most subscriptions to one lock that a seat makes by pressing, or adds in a shake.
const MaxPlaces = 32

// lock is a seat's subscription to the broker's single active consumer on the partition.
// Of Warren's members only the holder and the heir subscribe, so the broker's own rule
// decides nothing among them. Other clients go by nothing else.
//
// The broker activates the next subscriber as soon as this one answers a deactivation or
// unsubscribes. So a seat does neither until its term has committed, and then answers
// together all the updates that have piled up.
type lock struct {
	requested   bool
	joinedAt    time.Time // when the broker took the subscription; zero until then
	active      bool      // its latest word
	pending     []uint32  // a deactivation, and the updates since
	revokedAt   time.Time // when that came
	chosenAt    time.Time // when the latest activation did
	steppedDown bool      // its latest word is a deactivation
	spent       bool      // the subscription is to end as soon as the seat stands by
	vacates     bool      // a term that has the lock is to end for that
	shaking     bool      // it has asked for a shake, which has yet to end
	presses     int       // further subscriptions that it has made
	pressedAt   time.Time // when it made the latest
	awayUntil   time.Time // there is no new one sooner
	losses      int       // of its connection
}

func (l *lock) joined() bool { return !l.joinedAt.IsZero() }

// chosen reports whether the broker wants this seat to have the partition.
func (l *lock) chosen() bool { return l.active && !l.yielding() }

// yielding reports whether the seat has the lock and is to give it up.
func (l *lock) yielding() bool { return len(l.pending) > 0 }

// held reports whether the broker will choose nobody else yet.
func (l *lock) held() bool { return l.active || l.yielding() }

func (s *Seat) updated(correlation uint32, active bool) {
	if s.lock.chosen() && !active {
		s.lock.revokedAt, s.retried = s.at.Now, s.retried && (!s.want.Mixed || s.lock.shaking)
	}
	if active {
		s.lock.chosenAt = s.at.Now
	}
	if s.lock.yielding() || s.lock.active && !active {
		s.lock.pending = append(s.lock.pending, correlation)
	} else {
		s.plan.Answer = append(s.plan.Answer, correlation)
	}
	s.lock.active, s.lock.steppedDown = active && s.lock.requested, !active
}

func (s *Seat) answerPending() {
	s.plan.Answer, s.lock.pending = append(s.plan.Answer, s.lock.pending...), nil
}

// leaveLock answers what is pending too, since the broker drops a connection that does not.
func (s *Seat) leaveLock(away time.Duration) {
	s.answerPending()
	s.plan.Leave = s.plan.Leave || s.lock.requested
	s.lock = lock{awayUntil: s.at.Now.Add(away), losses: s.lock.losses}
}

// needsLock reports whether the seat belongs among the lock's subscribers.
func (s *Seat) needsLock() bool {
	if s.closing || s.state == standby || s.state == claiming {
		// A holder that is only cut off must find the heir's challenge when the broker deactivates it.
		return !s.closing && (s.want.Mine && (!s.want.Gone || s.warned || s.lock.requested) || s.stalls > 0)
	}
	return true
}

// lingers reports whether a seat that waits behind another client's member is to stay while the heir
// joins, or while the broker follows its own joining. The broker can lose a hand-over during which a
// subscriber leaves.
func (s *Seat) lingers() bool {
	if s.closing {
		return s.lock.joined() && !s.lock.held() && s.within(ChangeEvery, s.closedAt)
	}
	return !s.lock.held() && s.within(lingerFor, s.inLineAt())
}

// inLineAt is since when the seat has been at the lock with its present want.
func (s *Seat) inLineAt() time.Time { return later(s.wantedAt, s.lock.joinedAt) }

// placedAt is since when the seat has stood by at the lock as it does now.
func (s *Seat) placedAt() time.Time { return later(later(s.lock.joinedAt, s.lock.pressedAt), s.since) }

// passedOver reports whether the heir has waited at the lock for so long without being chosen.
func (s *Seat) passedOver(d time.Duration) bool {
	return s.want.Mine && s.state == standby && s.lock.joined() && !s.lock.held() && !s.within(d, s.placedAt())
}

// press subscribes once more, which changes whom the broker chooses.
func (s *Seat) press() {
	if 1+s.lock.presses < MaxPlaces {
		s.plan.Press, s.lock.presses, s.lock.pressedAt = true, s.lock.presses+1, s.at.Now
	}
}

// shake has the broker tell its choice anew.
func (s *Seat) shake() { s.plan.Shake, s.lock.shaking = true, true }

// fleeting reports whether the seat may have the lock only because of a shake.
func (l *lock) fleeting() bool { return l.shaking && l.held() }

// tendLock joins, answers and leaves as the state allows.
func (s *Seat) tendLock() {
	// A claim that is on its way must land before the next subscriber is chosen.
	claimOut := s.out != nil && s.out.Claim != 0 && s.within(releaseLimit, s.since)
	switch {
	case !s.lock.requested:
		s.lock.requested = s.needsLock() && !s.at.Heard.IsZero() && s.past(s.lock.awayUntil)
		s.lock.spent, s.plan.Join = false, s.lock.requested
	case s.state != standby || claimOut:
	case s.lock.spent:
		s.leaveLock(rejoinAfter)
	case !s.needsLock() && !s.lingers():
		if s.nextAt = s.at.Now.Add(releaseLimit); !s.lock.held() {
			s.withdrawAt = s.nextAt
		}
		s.leaveLock(0)
		s.requeued = false
	case s.lock.yielding():
		s.answerPending()
		s.nextAt = s.at.Now.Add(soon)
	case !s.want.Press || !s.passedOver(pressEvery) || s.closing || s.lock.shaking:
	case 1+s.lock.presses < min(s.want.Places, MaxPlaces):
		s.press()
	case !s.startedOver: // Another client's member may have joined behind its first places, and be subscriber i.
		s.leaveLock(rejoinAfter)
		s.startedOver, s.requeued = true, true
	}
}
