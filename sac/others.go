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
//   - They line up. Whenever one subscribes anew, those that are at earlier locks go to the
//     end of the line too, up to the first lock at which the broker still chooses them.
//   - A member that is left with nothing presses for one of the last partitions.
type others struct {
	met     bool      // the group has some
	hadMet  bool      // it had at the last share-out
	lineUps int       // how many this member has called
	called  bool      // some member has called one since the last share-out
	calm    time.Time // since when no partition has changed hands
	lineAt  time.Time // when the latest line-up begins
	places  []place   // by partition
}

// place is what a member remembers of a partition.
type place struct {
	holder MemberID  // on the roster, or zero
	since  time.Time // when that changed; zero if it has not
	due    bool      // its heir has yet to follow the latest line-up
}

// observe takes the partitions' standings, and reports whether any has changed hands.
func (o *others) observe(now time.Time, members []Member, standings []Standing) (changed bool) {
	for i, s := range standings {
		var holder MemberID
		if s.Heartbeat.isHeldBy(members) {
			holder = s.Heartbeat.Member()
		}
		if i == len(o.places) {
			o.places, o.calm = append(o.places, place{holder: holder}), now
		}
		if p := &o.places[i]; p.holder != holder {
			p.holder, p.since, o.calm, changed = holder, now, now, true
		}
	}
	return changed
}

// meet decides whether the group has any. It has once a peer says so, or the broker keeps a
// partition from this member while nothing is moving. It has none if the roster holds all.
func (o *others) meet(now time.Time, standings []Standing, told bool) (unsure bool) {
	unheld, passedOver := false, false
	for i, p := range o.places {
		if p.holder == 0 {
			unheld, passedOver = true, passedOver || standings[i].PassedOver
		}
	}
	switch {
	case !unheld || o.met || told:
		o.met = unheld
	case passedOver && now.Sub(o.calm) >= handOverLasts+time.Duration(len(o.places))*lockTakes:
		o.met = true
		o.call()
	default:
		return passedOver
	}
	return false
}

func (o *others) call() { o.lineUps, o.called = o.lineUps+1, true }

// callIfQueued calls a line-up for a new subscription. Warren has only one of the partitions that
// the others count on, so the locks after its second do not matter.
func (o *others) callIfQueued(standings []Standing, theirs []bool) {
	for i, ours := 0, 0; i < len(standings) && ours < 2; i++ {
		if standings[i].Queued {
			o.call()
			return
		}
		if !theirs[i] {
			ours++
		}
	}
}

// theirs says which partitions the others have, and whether more may soon turn out to be.
func (o *others) theirs(now time.Time) (theirs []bool, unsure bool) {
	theirs = make([]bool, len(o.places))
	for i, p := range o.places {
		if o.met && p.holder == 0 {
			theirs[i] = now.Sub(p.since) >= handOverLasts
			unsure = unsure || !theirs[i]
		}
	}
	return theirs, unsure
}

// lineUp lists the partitions whose heirs are now to go to the end of the line. It waits a
// moment first, since calls tend to come together.
func (o *others) lineUp(now time.Time, theirs []bool) (partitions []int, waits bool) {
	if o.called {
		o.called, o.lineAt = false, now.Add(RollEvery)
		for i := range o.places {
			o.places[i].due = true
		}
	}
	if now.Before(o.lineAt) {
		return nil, true
	}
	for i := range o.places {
		if p := &o.places[i]; p.due {
			p.due, partitions = false, append(partitions, i)
		}
		if !theirs[i] {
			break
		}
	}
	return partitions, false
}

// shareBeside is [share] for a group with others. One member has the first partition that those
// leave. Each of the rest is the heir of one in the tail, which is as short as that allows, so
// that it is in no other's way while there is a partition for everybody.
func shareBeside(members []Member, last []MemberID, theirs []bool) (heirs []MemberID, tail int) {
	tail = len(last) - len(members) + 1
	if tail < 1 || slices.ContainsFunc(members, func(m Member) bool { return m.Partitions < len(last) }) {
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
