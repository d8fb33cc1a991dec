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

	lineUps int       // how many this member has called
	called  bool      // some member has called one since the last share-out
	lineAt  time.Time // when the latest begins
	triedAt time.Time // when this member last called one to see if the others had gone
	hadWork bool      // it held a partition at the last share-out
	idleAt  time.Time // when it lost its last, until a line-up has been called for that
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

// queuedEarly reports whether the member has subscribed anew to a partition that the others may
// count on. Warren has only one of those, so none comes after its second, and none is in the tail.
// A line-up counts too if it has gone past Warren's first, whose heir may have lined up sooner.
func (o *others) queuedEarly(now time.Time, standings []Standing, wants []Want) bool {
	for i, ours := 0, 0; i < len(standings) && ours < 2; i++ {
		overshot := ours > 0 && now.Sub(o.partitions[i].requeuedAt) < lineUpLasts
		if (standings[i].Queued || overshot) && wants[i].Places == 0 {
			return true
		}
		if o.partitions[i].holder != 0 {
			ours++
		}
	}
	return false
}

// hidesOther reports whether the member's new wants may keep the group from meeting its first
// other. That one ousts the holder of partition 1, and would lose it to a new heir.
func hidesOther(former, wants []Want, standings []Standing) bool {
	inherits := len(wants) > 1 && wants[1].Mine && (len(former) < 2 || !former[1].Mine)
	return inherits && standings[1].Heartbeat.ousted()
}

// tendLine calls a line-up if the member's share-out has given cause.
func (o *others) tendLine(now time.Time, hadMet bool, former, wants []Want, standings []Standing) {
	switch {
	case o.met && o.queuedEarly(now, standings, wants), !o.met && hidesOther(former, wants, standings):
		o.callLineUp()
	case hadMet && !o.met && wants[0].Mine && now.Sub(o.triedAt) >= RollPatience:
		// Warren may hold everything only because it is ahead of them in the first line.
		o.triedAt = now
		o.callLineUp()
	}
}

// seekWork sees to one more line-up after the member has lost its last partition. While Warren holds
// none of the first partitions, nothing shows that another client's member has joined behind it.
func (o *others) seekWork(now time.Time, self MemberID, wants []Want) (waits bool) {
	if slices.ContainsFunc(o.partitions, func(p tenancy) bool { return p.holder == self }) {
		o.hadWork, o.idleAt = true, time.Time{}
		return false
	}
	if o.hadWork {
		o.hadWork, o.idleAt = false, now
	}
	switch {
	case o.idleAt.IsZero() || !o.met || slices.ContainsFunc(wants, func(w Want) bool { return w.Press }):
	case now.Sub(o.idleAt) < lineUpLasts:
		return true
	default:
		o.idleAt = time.Time{}
		o.callLineUp()
	}
	return false
}

func (o *others) callLineUp() { o.lineUps, o.called = o.lineUps+1, true }

// lineUp lists the partitions at which this member is now to go to the end of the line. It waits a
// moment first, since calls tend to come together.
func (o *others) lineUp(now time.Time, theirs []bool, wants []Want) (indexes []int, waits bool) {
	if o.called {
		o.called, o.lineAt = false, now.Add(RollEvery)
		for i := range o.partitions {
			o.partitions[i].due, o.partitions[i].requeuedAt = true, time.Time{}
		}
	}
	if now.Before(o.lineAt) {
		return nil, true
	}
	// It may take several rounds to reach the first partition that Warren keeps. Each begins with
	// partition 0 again, since another client's member may have joined after the one before.
	due := false
	for i := range o.partitions {
		due, indexes = due || o.partitions[i].due, append(indexes, i)
		if o.partitions[i].due = false; !theirs[i] {
			break
		}
	}
	if !due {
		return nil, false
	}
	indexes = slices.DeleteFunc(indexes, func(i int) bool { return !wants[i].Mine })
	for _, i := range indexes {
		o.partitions[i].requeuedAt = now
	}
	return indexes, false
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
