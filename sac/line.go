package sac

import (
	"slices"
	"time"
)

// line is a member's part in the line-ups of a group with others.
type line struct {
	lineUps    int       // how many this member has called
	called     bool      // some member has called one since the last share-out
	lineAt     time.Time // when the latest begins
	triedAt    time.Time // when this member last called one to see if the others had gone
	repeatedAt time.Time // when it last called one because the one before may have failed

	hadWork bool      // it held a partition at the last share-out
	idleAt  time.Time // when it lost its last one, until it has acted on that
}

func (l *line) callLineUp() { l.lineUps, l.called = l.lineUps+1, true }

// tendLine calls a line-up if the member's share-out has given cause.
func (o *others) tendLine(now time.Time, hadMet bool, former, wants []Want, standings []Standing) {
	switch {
	case o.met && o.queuedEarly(standings, wants), !o.met && hidesOther(former, wants, standings):
		o.callLineUp()
	case hadMet && !o.met && wants[0].Mine && now.Sub(o.triedAt) >= RollPatience:
		// Warren may hold everything only because it is ahead of them in the first line.
		o.triedAt = now
		o.callLineUp()
	}
}

// early is how many partitions the others may count on. Warren has only one of those, so they end with its second.
func (o *others) early() (n int) {
	for ours := 0; n < len(o.partitions) && ours < 2; n++ {
		if o.partitions[n].holder != 0 {
			ours++
		}
	}
	return n
}

// queuedEarly reports whether the member has subscribed anew to one of those, and not in the tail.
func (o *others) queuedEarly(standings []Standing, wants []Want) bool {
	for i := range o.early() {
		if standings[i].Queued && wants[i].Places == 0 {
			return true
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

// repeatLineUp calls another if one of the others may have joined during the last. Members follow a
// line-up a moment apart, so Warren can end up ahead of the newcomer in one line and behind it in the
// next. Then Warren has none of the first partitions, or two. Slow hand-overs look the same, so a
// member does this only seldom.
func (o *others) repeatLineUp(now time.Time, self MemberID, wants []Want) (waits bool) {
	works := slices.ContainsFunc(o.partitions, func(p tenancy) bool { return p.holder == self })
	if o.hadWork && !works {
		o.idleAt = now
	}
	if o.hadWork = works; works || slices.ContainsFunc(wants, func(w Want) bool { return w.Press }) {
		o.idleAt = time.Time{}
	}
	switch idle := !o.idleAt.IsZero(); {
	case !o.met || now.Sub(o.repeatedAt) < brokerWait:
		o.idleAt = time.Time{}
	case idle && now.Sub(o.idleAt) >= lineUpLasts, o.overshot(now):
		o.repeatedAt = now
		o.callLineUp()
	default:
		return idle
	}
	return false
}

// overshot reports whether the member has just lined up between Warren's first partition and its second.
func (o *others) overshot(now time.Time) bool {
	early := o.partitions[:o.early()]
	first := slices.IndexFunc(early, func(p tenancy) bool { return p.holder != 0 })
	return first >= 0 && slices.ContainsFunc(early[first+1:], func(p tenancy) bool { return now.Sub(p.requeuedAt) < lineUpLasts })
}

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
	indexes = slices.DeleteFunc(indexes, func(i int) bool { return !due || !wants[i].Mine })
	for _, i := range indexes {
		o.partitions[i].requeuedAt = now
	}
	return indexes, false
}
