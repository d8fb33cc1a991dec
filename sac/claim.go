package sac

import "time"

const (
	// shortPatience is how long a holder gets to answer a claim. It is more than
	// abortAfter, by which a holder that cannot answer has stopped.
	shortPatience = 1500 * time.Millisecond
	// longPatience takes its place for a challenge, and after trouble that the holder
	// has probably had too. It is more than lockedAbortAfter.
	longPatience = 7 * time.Second
	troubleLasts = 20 * time.Second
	askEvery     = 50 * time.Millisecond
	// maxWaitStep is the most that one poll counts towards the patience. While the
	// leader is slow to answer the claimant, it is slow for the holder too.
	maxWaitStep = 400 * time.Millisecond
)

// claimant is a seat's state while it gets the partition.
//
// It stores a claim, and waits until the holder has released the partition or has
// stayed silent. Then it stores a second claim, checks that the heartbeat is as it was,
// stores its own, and checks that the claim is still its own. Of any who do this at
// once, and a holder that stores a heartbeat meanwhile, at most one goes on.
type claimant struct {
	purpose  purpose
	claim    Claim       // the seat's latest; 0 if it has yet to store one
	before   Observation // what was there before it
	mark     Heartbeat   // one that it has tried to store
	waited   time.Duration
	waitedAt time.Time
}

// silence is how long a holder has left a seat's claims unanswered, over all of them. The
// broker can choose the seat, or drop it, in the middle of a wait, which then begins again.
type silence struct {
	heartbeat Heartbeat
	offset    int64
	lasted    time.Duration
}

// startClaim goes on from an observation that has just been read.
func (s *Seat) startClaim(p purpose, r Observation) {
	if r.Heartbeat != s.silence.heartbeat || p == challenge && r.Offset != s.silence.offset {
		s.silence = silence{heartbeat: r.Heartbeat, offset: r.Offset}
	}
	s.claimant = claimant{purpose: p, before: r}
	if p == ask && !r.Heartbeat.hasHolder() {
		s.enter(taking)
	} else {
		s.enter(asking)
	}
}

func (s *Seat) pursueClaim() {
	waiting := s.ownership <= asking
	switch {
	case s.ownership == marking: // The heartbeat may be stored, so the seat must see it through, or release it.
		if s.closing || s.yielding() {
			s.parting = released
			s.enter(releasing)
			return
		}
	case s.closing || s.yielding() || waiting && s.chosen() != (s.ownership == reading || s.purpose == ask):
		s.vacate()
		return
	}
	if !s.ready() {
		return
	}
	switch {
	case s.ownership == marking:
		s.send(Poll{Heartbeat: s.heartbeat})
	case s.ownership == taking:
		s.claim = newClaim(s.random.Uint64(), take)
		s.send(Poll{Claim: s.claim})
	case s.ownership == asking && s.claim == 0:
		s.claim = newClaim(s.random.Uint64(), s.purpose)
		s.send(Poll{Claim: s.claim, Look: s.purpose == challenge})
	default:
		s.send(Poll{Look: s.ownership == asking && s.purpose == challenge})
	}
}

func (s *Seat) claimed(e Poll, r Observation) {
	switch changed := r.Heartbeat != s.before.Heartbeat; {
	case s.ownership == reading:
		s.startClaim(ask, r)
	case s.ownership == marking && r.Claim == s.claim:
		s.hold(r)
	case s.ownership == marking || s.ownership == taking && changed && r.Heartbeat != s.mark:
		s.vacate()
	case s.ownership == taking:
		s.heartbeat = newHeartbeat(s.random.Uint64()).next(held, 0)
		s.mark = s.heartbeat
		s.enter(marking)
	case s.purpose == challenge && (changed || r.Offset != s.before.Offset):
		s.vacate()
	case changed || r.Claim == s.before.Claim: // The holder is alive, or the claim was not stored.
		s.startClaim(s.purpose, r)
		if s.ownership == asking {
			s.nextAt = s.at.Now.Add(askEvery)
		}
	default:
		s.await(e.Claim != 0)
	}
}

// await counts the time for which the holder could have answered.
func (s *Seat) await(justClaimed bool) {
	if !justClaimed {
		step := min(s.at.Now.Sub(s.waitedAt), maxWaitStep)
		s.waited, s.silence.lasted = s.waited+step, s.silence.lasted+step
	}
	s.waitedAt, s.nextAt = s.at.Now, s.at.Now.Add(askEvery)
	patience := shortPatience
	if s.purpose == challenge {
		s.nextAt = s.at.Now.Add(checkEvery)
	}
	if s.purpose == challenge || s.within(troubleLasts, s.troubleAt) {
		patience = longPatience
	}
	if s.waited >= patience || s.silence.lasted >= longPatience {
		s.enter(taking)
	}
}

// claimFailed goes back to a step that rests on nothing read before the failure. A
// wait starts again, since the holder may have been cut off too.
func (s *Seat) claimFailed() {
	s.silence = silence{}
	switch {
	case s.ownership < asking || s.ownership > marking:
	case s.purpose == ask && !s.before.Heartbeat.hasHolder():
		s.enter(taking)
	default:
		s.vacate()
	}
}
