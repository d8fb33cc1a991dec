package sac

import (
	"slices"
	"time"
)

// Member is one that is present in a group.
type Member struct {
	ID MemberID
	// Partitions is how many it knows of, which is too few for a while after a growth.
	Partitions int
}

// Want is what the roster means for a [Seat].
type Want struct {
	// Mine says that the partition should be this member's.
	Mine bool
	// From is the member on the roster that has had it last, if any. Gone says that
	// this one is not present.
	From MemberID
	Gone bool
	// Mixed says that the group has other clients' members. Places is how many subscriptions the
	// seat may then have, and Press has it add to them until the broker chooses it.
	Mixed, Press bool
	Places       int
	// ShakeAt, unless it is zero, is when the seat shakes the lock of a partition that is idle.
	ShakeAt time.Time
}

// Standing is how a partition stands for a member. PassedOver is from its seat's latest [Plan],
// and Queued from any since the last share-out.
type Standing struct {
	Heartbeat          Heartbeat
	PassedOver, Queued bool
}

// ShareOut is what a member is to tell its seats.
type ShareOut struct {
	// Wants has one for each partition.
	Wants []Want
	// Requeue lists the partitions whose seats then get a [Requeued] event.
	Requeue []int
	// Call asks for the roll to be called, so that all members share out again.
	// Soon says that this one should, even if nothing happens.
	Call, Soon bool
}

// ShareOut shares the partitions among these members.
func (r *Roster) ShareOut(now time.Time, members []Member, standings []Standing) ShareOut {
	o, hadMet, former := &r.others, r.others.met, r.wants
	changed := o.observe(now, members, standings)
	mayMeet := o.meet(now, standings, r.hasMetOthers())
	theirs, mayLose := o.theirs(now)
	r.wants = r.want(members, standings, theirs)
	o.tendLine(now, hadMet, former, r.wants, standings)
	mayRepeat := o.repeatLineUp(now, r.self, r.wants)
	requeue, waits := o.lineUp(now, theirs, r.wants)

	dropped := false // The other members may think that a partition is still this one's to take.
	for i, was := range former {
		dropped = dropped || was.Mine && !r.wants[i].Mine && o.partitions[i].holder == 0
	}
	return ShareOut{
		Wants:   r.wants,
		Requeue: requeue,
		Call:    dropped || o.met && changed,
		Soon:    mayMeet || mayLose || mayRepeat || waits,
	}
}

// want says what each of this member's seats is to want.
func (r *Roster) want(members []Member, standings []Standing, theirs []bool) []Want {
	last := make([]MemberID, len(standings))
	for i, s := range standings {
		last[i] = s.Heartbeat.Member()
	}
	heirs, tail := r.others.share(members, last, theirs)
	wants, hasWork := make([]Want, len(heirs)), false
	for i, heir := range heirs {
		if heir != r.self {
			continue
		}
		w := &wants[i]
		w.Mine, w.Mixed = true, r.others.met
		if p := r.peers[last[i]]; p != nil {
			w.From, w.Gone = last[i], !p.present()
		}
		if i >= tail { // With anybody ahead of it, i places are enough to be subscriber i.
			w.Places, w.Press = i, !hasWork
		}
		if !w.Press {
			w.ShakeAt = r.others.shakeAt(i)
		}
		hasWork = hasWork || !theirs[i]
	}
	return wants
}

// isHeldBy reports whether one of these members has the partition.
func (b Heartbeat) isHeldBy(members []Member) bool {
	return b.hasHolder() && slices.ContainsFunc(members, func(m Member) bool { return m.ID == b.Member() })
}

// Unheld is what a seat wants while the roster cannot be read: a partition that nobody has.
func Unheld(b Heartbeat) Want { return Want{Mine: !b.hasHolder()} }

// share gives each partition to a member that knows of it, or to zero if none does.
func share(members []Member, last []MemberID) (heirs []MemberID) {
	for len(heirs) < len(last) {
		from, to := len(heirs), len(last)
		var able []MemberID
		for _, m := range members {
			if m.Partitions > from {
				able, to = append(able, m.ID), min(to, m.Partitions)
			}
		}
		if len(able) == 0 {
			return append(heirs, make([]MemberID, to-from)...)
		}
		heirs = append(heirs, balance(able, last[from:to])...)
	}
	return heirs
}

// balance evens the shares out with the fewest moves. Its result stays the same while
// those moves are made, in any order, so members agree on it whenever they look.
func balance(members, last []MemberID) []MemberID {
	has := map[MemberID]int{}
	for _, m := range last {
		has[m]++
	}
	// Some get one more than the rest, and first of all those that have it already.
	least, larger := len(last)/len(members), len(last)%len(members)
	room := map[MemberID]int{}
	for _, already := range []bool{true, false} {
		for _, m := range members {
			if has[m] > least == already {
				room[m] = least + min(larger, 1)
				larger = max(larger-1, 0)
			}
		}
	}
	heirs, takers := make([]MemberID, len(last)), members
	for i, m := range last {
		if room[m] > 0 {
			heirs[i] = m
			room[m]--
		}
	}
	for i := range heirs {
		if heirs[i] == 0 {
			for room[takers[0]] == 0 {
				takers = takers[1:]
			}
			heirs[i] = takers[0]
			room[takers[0]]--
		}
	}
	return heirs
}
