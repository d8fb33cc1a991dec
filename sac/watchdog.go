package sac

import "time"

// The broker can leave a partition without an owner. After a node fails it waits a
// minute for the members that were on it. When members come or go while an owner is
// stepping down, it can pick that member again and not tell it. The protocol cannot
// ask who is active, so standbys watch for messages that wait while
// neither the heartbeat nor the offset changes.

const (
	// closeLook is how often a standby looks when something may be wrong.
	closeLook = 500 * time.Millisecond
	// alertLasts outlasts the broker's wait for a failed node.
	alertLasts = 75 * time.Second
	// ownPatience is how long a seat that has stepped down waits for a successor.
	ownPatience = time.Second
	// holderPatience is how long messages wait, past the heartbeat's due time unless the
	// leader has moved, before its holder is challenged.
	holderPatience = 1500 * time.Millisecond
	// otherPatience is for an owner that cannot be challenged. It is longer than the
	// official client's 5 s between commits, since that stores no heartbeat.
	otherPatience = 7 * time.Second
)

// watchdog is a standby's state.
type watchdog struct {
	seen        Observation
	seenAny     bool
	changing    bool      // the last look found a new sign of life
	waiting     time.Time // since when messages have waited with no new sign; zero if none do
	steppedDown bool      // the broker deactivated the seat, and no successor has shown
	lastClaim   Claim     // the latest that it knew of then
	stalls      int       // times that it has joined again, with no sign since
}

// vacate makes the seat a standby.
func (s *Seat) vacate() {
	s.watchdog = watchdog{steppedDown: s.yielding() && !s.member.closing, lastClaim: s.observation.Claim, stalls: s.stalls}
	s.enter(vacant)
	s.nextAt = s.at.Now.Add(min(closeLook, s.lookEvery))
}

// recovered notes that the partition has an owner. Joining again to bring that about
// has put the seat last in this partition only.
func (s *Seat) recovered() {
	s.plan.Displaced, s.stalls = s.stalls > 0, 0
}

func (s *Seat) watch() {
	if s.ready() {
		s.send(Poll{Routine: true, Look: true, Peek: !s.changing && s.waiting.IsZero()})
	}
}

func (s *Seat) looked(e Poll, r Observation) {
	s.changing = s.seenAny && (r.Heartbeat != s.seen.Heartbeat || r.Offset != s.seen.Offset)
	s.seen, s.seenAny = r, true
	unclaimed := r.Claim == s.lastClaim || r.Claim == s.claim || r.Claim.purpose() == challenge // One that the broker has chosen would ask.
	s.steppedDown = s.steppedDown && (!s.changing && r.Heartbeat.is(released) || unclaimed && r.Heartbeat.hasHolder())
	switch {
	case s.changing:
		s.waiting = time.Time{}
		s.recovered()
	case e.Peek && r.Last > r.Offset:
		s.waiting = s.at.Now
	}
	alert, every := s.within(alertLasts, s.movedAt), s.lookEvery
	if alert || s.steppedDown || !s.waiting.IsZero() || !s.changing && !e.Peek {
		every = min(every, closeLook)
	}
	s.nextAt = s.at.Now.Add(every*3/4 + time.Duration(s.random.Int64N(int64(every/2)+1)))
	if every > 2*idleEvery {
		s.nextAt = together(s.nextAt)
	}

	waited := func(patience time.Duration) bool { return !s.waiting.IsZero() && !s.within(patience, s.waiting) }
	switch {
	case s.steppedDown && !s.within(ownPatience, s.since):
		s.steppedDown, s.plan.Reorder = false, true
	case (alert && r.Heartbeat < 0 || r.Heartbeat.is(abandoned)) && waited(holderPatience), r.Heartbeat.hasHolder() && waited(r.Heartbeat.due()+holderPatience):
		s.startClaim(challenge, r)
	case !r.Heartbeat.hasHolder() && s.member != nil && waited(max(otherPatience, r.Heartbeat.due()+otherPatience/2)):
		s.stalls++
		s.waiting, s.plan.Ownerless, s.plan.Reconnect = time.Time{}, true, s.stalls > 1
		s.rejoin((*member).Close)
		// The broker may have kept a membership that was cut off, and then joining does not help.
		if r.Heartbeat < 0 && s.within(alertLasts, s.troubleAt) {
			s.startClaim(challenge, r)
		}
	}
}
