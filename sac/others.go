package sac

import (
	"slices"
	"time"
)

// others is what a member knows of other clients' members, which are on no roster.
//
// The broker gives partition i to subscriber i mod n of its lock. If Warren's subscriber
// stands behind k others, those get the first k partitions, one each, and Warren gets the
// next. So everybody has work if Warren's members keep to two rules:
//
//   - They line up. When one subscribes anew, the heirs of the first partitions go to the end
//     of the line too, up to the first partition for which the broker still chooses Warren.
//   - A member that is left with nothing presses for one of the last partitions.
type others struct {
	met        bool      // the group has some
	partitions []tenancy // by index
	changedAt  time.Time // when one last changed hands, or the others were met
	line
}

// tenancy is what a member remembers of a partition.
type tenancy struct {
	holder     MemberID  // on the roster, or zero
	since      time.Time // when that changed; zero if it has not
	due        bool      // its heir has yet to follow the latest line-up
	requeuedAt time.Time // when this member followed it here
}

// observe takes the partitions' standings, and reports whether any has changed hands.
func (o *others) observe(now time.Time, members []Member, standings []Standing) (changed bool) {
	for i, s := range standings {
		var holder MemberID
		if s.Heartbeat.isHeldBy(members) {
			holder = s.Heartbeat.Member()
		}
		if i == len(o.partitions) {
			o.partitions, o.changedAt = append(o.partitions, tenancy{holder: holder}), now
		}
		if p := &o.partitions[i]; p.holder != holder {
			p.holder, p.since, o.changedAt, changed = holder, now, now, true
		}
	}
	return changed
}

// meet decides whether the group has any. It has once a peer has told so, or the broker keeps a
// partition from this member while nothing is moving. It has none once the roster holds all.
func (o *others) meet(now time.Time, standings []Standing, told bool) (unsure bool) {
	unheld, passedOver := false, false
	for i, p := range o.partitions {
		if p.holder == 0 {
			unheld, passedOver = true, passedOver || standings[i].PassedOver
		}
	}
	switch {
	case !unheld || o.met:
		o.met = unheld
	case told:
		o.met, o.changedAt = true, now
	case passedOver && now.Sub(o.changedAt) >= handOverLasts+time.Duration(len(o.partitions))*lockTakes:
		o.met, o.changedAt = true, now
		o.callLineUp()
	default:
		return passedOver
	}
	return false
}

// theirs says which partitions the others have, and whether more may soon turn out to be.
func (o *others) theirs(now time.Time) (theirs []bool, unsure bool) {
	theirs = make([]bool, len(o.partitions))
	for i, p := range o.partitions {
		if o.met && p.holder == 0 {
			theirs[i] = now.Sub(p.since) >= handOverLasts
			unsure = unsure || !theirs[i]
		}
	}
	return theirs, unsure
}

// shakeAt is zero unless a partition is left to the others. Whatever has made a partition change
// hands may have lost this one's hand-over, so its shake comes after the last such change.
func (o *others) shakeAt(index int) time.Time {
	if !o.met || o.partitions[index].holder != 0 {
		return time.Time{}
	}
	return o.changedAt.Add(handOverLasts + time.Duration(index)*shakeTakes)
}

// share gives each partition an heir. Beside others, one member has the first partition that those
// leave. Each of the rest is the heir of one in the tail, which is as short as that allows, so
// that it is in no other's way while there is a partition for everybody.
func (o *others) share(members []Member, last []MemberID, theirs []bool) (heirs []MemberID, tail int) {
	tail = len(last) - len(members) + 1
	if !o.met || tail < 1 || slices.ContainsFunc(members, func(m Member) bool { return m.Partitions < len(last) }) {
		return share(members, last), len(last)
	}
	heirs = share(members, last[:tail])
	first := heirs[tail-1]
	if i := slices.Index(theirs[:tail], false); i >= 0 {
		first = heirs[i]
	}
	rest := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.ID == first })
	return append(heirs, share(rest, last[tail:])...), tail
}
