package sac

import "time"

// claimant is a seat's state while it gets the partition.
//
// It stores a claim, and waits until the holder has released the partition or has
// stayed silent. Then it stores a second claim, checks that the heartbeat is as it was,
// stores its own, and checks that the claim is still its own. Of any who do this at
// once, and a holder that stores a heartbeat meanwhile, at most one goes on.
type claimant struct {
	purpose purpose
	claim   Claim       // the seat's latest; 0 if it has yet to store one
	before  Observation // what was there before it
	vacant  bool        // that showed no holder, and the partition was the seat's to take
	mark    Heartbeat   // one that it has tried to store

	// How long the holder has been silent, and for how much of that it has had no lock.
	waited, waitedUnlocked time.Duration
	waitedAt               time.Time
}

// startClaim and startTaking go on from an observation that has just been read.
func (s *Seat) startClaim(p purpose, r Observation) {
	s.claimant = claimant{purpose: p, before: r}
	s.enter(claiming)
}

func (s *Seat) startTaking(r Observation) {
	s.claimant = claimant{before: r, vacant: true}
	s.enter(taking)
}

// isHeirOf reports whether the roster gives the seat the partition of this heartbeat's member.
func (s *Seat) isHeirOf(b Heartbeat) bool {
	return s.want.Mine && s.want.From != 0 && b.Member() == s.want.From
}

// mayAsk reports whether the seat has a right to the partition of a holder that lives.
func (s *Seat) mayAsk(b Heartbeat) bool {
	if s.isHeirOf(b) && s.want.Gone { // It may only be cut off, and gets time to come back.
		return s.lock.chosen() && !s.within(longPatience, s.wantedAt)
	}
	return s.lock.chosen() || s.isHeirOf(b) && s.lock.joined()
}

// mayTake reports whether nobody has the partition, and it is this seat's turn.
func (s *Seat) mayTake(b Heartbeat) bool {
	heirWithoutLock := b.is(abandoned) && s.isHeirOf(b) && (s.want.Gone || s.state == claiming)
	return !b.hasHolder() && (s.lock.chosen() || heirWithoutLock)
}

// withdraws reports whether the claimant has lost its cause.
func (s *Seat) withdraws() bool {
	b, disinherited := s.before.Heartbeat, !s.want.Mine && s.wantedAt.After(s.since)
	if s.purpose == ask {
		return disinherited || !s.mayAsk(b)
	}
	return disinherited && !s.stalled(s.challengeAfter(b)) // Any standby challenges for a stall.
}

func (s *Seat) pursue() {
	switch {
	case s.state == marking && (s.closing || s.lock.yielding()): // Its heartbeat may be stored.
		s.parting = released
		s.enter(releasing)
	case s.closing || s.lock.yielding() || s.state == claiming && s.withdraws():
		s.standBy()
	case !s.ready():
	case s.state == marking:
		s.send(Poll{Heartbeat: s.heartbeat})
	case s.state == taking:
		s.claim = newClaim(s.random.Uint64(), take)
		s.send(Poll{Claim: s.claim})
	case s.claim == 0:
		s.claim = newClaim(s.random.Uint64(), s.purpose)
		if s.purpose == challenge && s.want.Mine {
			s.claim |= byHeir
		}
		s.send(Poll{Claim: s.claim})
	default:
		// Another client's member, which the broker may have chosen, shows itself only by commits.
		s.send(Poll{Look: s.purpose == challenge && !s.lock.chosen()})
	}
}

// claimed takes what a claimant has read while it waits.
func (s *Seat) claimed(f flight, r Observation) {
	s.warned = true
	changed := r.Heartbeat != s.before.Heartbeat
	switch {
	case s.mayTake(r.Heartbeat):
		s.startTaking(r)
	case s.purpose == challenge && (changed || f.Look && r.Offset != s.before.Offset):
		s.standBy()
		s.reassured = true
		s.scheduleLook()
	case changed && !r.Heartbeat.hasHolder(): // The broker chooses the successor.
		s.standBy()
	case changed || r.Claim == s.before.Claim: // The holder is alive, or the claim was not stored.
		r.Offset = s.before.Offset
		s.startClaim(s.purpose, r)
		s.nextAt = s.at.Now.Add(soon)
	default:
		s.await(f)
	}
}

// holderIsUnlocked reports whether the holder has been without the lock since the last poll.
func (s *Seat) holderIsUnlocked() bool {
	b := s.before.Heartbeat
	return s.lock.chosen() && s.lock.chosenAt.Before(s.waitedAt) || b.is(unlocked) && s.isHeirOf(b)
}

// await counts the time for which the holder could have answered.
func (s *Seat) await(f flight) {
	if f.Claim == 0 {
		step := min(s.at.Now.Sub(s.waitedAt), maxWaitStep)
		s.waited += step
		s.waitedUnlocked += step
	}
	if !s.holderIsUnlocked() {
		s.waitedUnlocked = 0
	}
	s.waitedAt, s.nextAt = s.at.Now, s.at.Now.Add(soon)
	if f.Look && s.waitedUnlocked == 0 { // Claimants that began together must not start together, or all may stop.
		s.nextAt = s.at.Now.Add(pollEvery - time.Duration(s.random.Int64N(int64(soon))))
	}
	if s.waited >= longPatience || s.waitedUnlocked >= shortPatience && !s.within(troubleLasts, s.troubleAt) {
		s.enter(taking)
	}
}

// took takes what a seat has read after its last claim, or its first heartbeat.
func (s *Seat) took(f flight, r Observation) {
	switch {
	case s.state == marking && r.Claim == s.claim:
		s.hold(f, r)
	case s.state == marking || r.Heartbeat != s.before.Heartbeat && r.Heartbeat != s.mark:
		s.standBy()
		s.nextAt = s.at.Now.Add(soon + time.Duration(s.random.Int64N(int64(pollEvery))))
	default:
		s.terms++
		s.heartbeat = newHeartbeat(s.self, s.terms, s.random.Uint64())
		s.mark = s.heartbeat
		s.enter(marking)
	}
}
