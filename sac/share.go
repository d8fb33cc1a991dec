package sac

import "slices"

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
}

// Wants says what each of this member's seats is to want, given the members and the
// partitions' heartbeats.
func (r *Roster) Wants(members []Member, heartbeats []Heartbeat) []Want {
	last := make([]MemberID, len(heartbeats))
	for i, b := range heartbeats {
		last[i] = b.Member()
	}
	wants := make([]Want, len(last))
	for i, heir := range share(members, last) {
		wants[i].Mine = heir == r.self
		if p := r.peers[last[i]]; p != nil && wants[i].Mine {
			wants[i].From, wants[i].Gone = last[i], !p.present()
		}
	}
	return wants
}

// IsHeldBy reports whether one of these members has the partition.
func (b Heartbeat) IsHeldBy(members []Member) bool {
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
	// Another client's member may have the first partitions for good, so those go to the larger shares.
	takers := slices.Clone(members)
	slices.SortStableFunc(takers, func(a, b MemberID) int { return room[b] - room[a] })

	heirs := make([]MemberID, len(last))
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
