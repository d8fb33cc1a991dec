package sac

import (
	"slices"
	"testing"
	"time"
)

// mixed is two members' rosters. The tests play the broker.
type mixed struct {
	now       time.Time
	rosters   []*Roster
	standings []Standing
}

func newMixed(holders ...MemberID) *mixed {
	m := &mixed{now: time.Unix(1, 0), rosters: []*Roster{NewRoster(1), NewRoster(2)}, standings: make([]Standing, len(holders))}
	for _, r := range m.rosters {
		r.NewSession()
		r.Read(m.now, nil, 0)
	}
	m.hold(holders...)
	return m
}

// hold gives the partitions to these members. Zero is none that is on the roster.
func (m *mixed) hold(holders ...MemberID) {
	for i, holder := range holders {
		if b := &m.standings[i].Heartbeat; holder != 0 {
			*b = newHeartbeat(holder, 0, 0)
		} else if *b != 0 {
			*b = b.next(released, oustedStep)
		}
	}
}

// run has the members share out for a while. It gives their last wants, and all that they requeued.
func (m *mixed) run(d time.Duration) (wants [2][]Want, requeued []int) {
	for end := m.now.Add(d); m.now.Before(end); m.now = m.now.Add(RollEvery) {
		for i, r := range m.rosters {
			r.Read(m.now, []Entry{m.rosters[0].Entry(0, len(m.standings)), m.rosters[1].Entry(0, len(m.standings))}, 0)
			standings := slices.Clone(m.standings)
			for p := range standings {
				mine := len(r.wants) > 0 && r.wants[p].Mine
				standings[p].PassedOver = mine && standings[p].PassedOver
				standings[p].Queued = mine && standings[p].Queued
				m.standings[p].Queued = m.standings[p].Queued && !mine
			}
			out := r.ShareOut(m.now, r.Members(), standings)
			wants[i], requeued = out.Wants, append(requeued, out.Requeue...)
		}
	}
	slices.Sort(requeued)
	return wants, requeued
}

func TestMembersLineUpAsFarAsTheirFirstPartition(t *testing.T) {
	m := newMixed(1, 1, 1, 2, 2, 2)
	expect := func(when string, want ...int) {
		t.Helper()
		if _, got := m.run(time.Minute); !slices.Equal(got, want) {
			t.Fatalf("%s, they requeued %v, want %v", when, got, want)
		}
	}
	m.standings[0].Queued = true
	expect("alone")
	m.hold(1, 0, 0, 2, 0, 0)
	expect("while partitions are only without a holder")
	m.standings[4].PassedOver = true
	expect("once they have met others", 0)
	m.hold(0, 0, 0, 2, 0, 0)
	expect("when that has lost the first partition", 0, 1, 2, 3)
	m.hold(0, 0, 1, 0, 2, 0)
	expect("when they are in line")
	m.standings[3].Queued = true
	expect("after a subscription before their second partition", 0, 1, 2)
	m.hold(0, 0, 1, 2, 0, 0)
	m.run(time.Minute)
	m.standings[4].Queued = true
	expect("after one beyond it")
	m.hold(0, 0, 1, 0, 0, 0)
	m.standings[5].Queued = true
	expect("after one in the tail")
	m.hold(1, 1, 1, 2, 2, 2)
	expect("when they hold everything", 0)
	m.standings[0].Queued = true
	expect("alone again")
}

func TestAMemberThatLosesItsLastPartitionCallsOneLineUp(t *testing.T) {
	m := newMixed(0, 0, 1, 0, 0, 2)
	m.standings[0].PassedOver = true
	m.run(time.Minute)
	m.hold(0, 0, 0, 0, 0, 2)
	if _, requeued := m.run(time.Hour); !slices.Equal(requeued, []int{0, 1, 2, 3, 4, 5}) {
		t.Errorf("they requeued %v", requeued)
	}
}

func TestALineUpThatGoesPastTheirFirstPartitionIsRepeated(t *testing.T) {
	m := newMixed(0, 0, 0, 1, 0, 2)
	m.standings[0].PassedOver = true
	var requeued []int
	for len(requeued) == 0 {
		_, requeued = m.run(RollEvery)
	}
	m.hold(0, 1, 1, 0, 0, 2)
	if _, requeued = m.run(time.Hour); !slices.Equal(requeued, []int{0, 1}) {
		t.Errorf("they requeued %v", requeued)
	}
}

func TestAMemberWithNothingPressesForTheLastPartition(t *testing.T) {
	m := newMixed(0, 0, 1, 0, 0, 0)
	m.standings[0].PassedOver = true
	wants, _ := m.run(time.Minute)
	if want := (Want{Mine: true, Mixed: true, Press: true, Places: 5}); wants[1][5] != want || wants[0][5].Mine {
		t.Errorf("they want %+v", wants)
	}
	m.hold(0, 0, 1, 0, 2, 0)
	if wants, _ = m.run(time.Minute); wants[1][5].Press {
		t.Error("it presses although it has work")
	}
}

func TestShakesFollowTheLastChangeOfHands(t *testing.T) {
	m := newMixed(1, 0, 1, 0, 2, 0)
	if wants, _ := m.run(time.Minute); !wants[0][1].ShakeAt.IsZero() {
		t.Errorf("before they have met others, one wants %+v", wants[0][1])
	}
	m.standings[1].PassedOver = true
	for _, last := range []MemberID{0, 2} {
		m.hold(1, 0, 1, 0, 2, last)
		changed := m.now
		wants, _ := m.run(time.Minute)
		at := func(i int) time.Time { return later(wants[0][i].ShakeAt, wants[1][i].ShakeAt) }
		if !at(0).IsZero() || at(1).Sub(changed) < handOverLasts || !at(3).After(at(1)) || at(3).Sub(changed) > 3*time.Second {
			t.Errorf("after a change at %v, they want %+v", changed, wants)
		}
	}
}

func TestAHandOverIsNotTakenForAnotherClient(t *testing.T) {
	m := newMixed(slices.Repeat([]MemberID{1}, 1000)...)
	m.run(time.Second)
	m.hold(append(slices.Repeat([]MemberID{1}, 999), 0)...)
	m.standings[999].PassedOver = true
	if wants, requeued := m.run(20 * time.Second); wants[0][0].Mixed || len(requeued) > 0 {
		t.Errorf("a wide group's first member wants %+v, and they requeued %v", wants[0][0], requeued)
	}
}
