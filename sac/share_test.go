package sac

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestSharesAreEvenWithTheFewestMovesAndStayAsThoseAreMade(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		last, members := make([]MemberID, 1+random.IntN(40)), []MemberID{}
		for _, id := range random.Perm(9)[:1+random.IntN(8)] {
			members = append(members, MemberID(id+1))
		}
		has := map[MemberID]int{}
		for i := range last {
			last[i] = MemberID(random.IntN(10))
			has[last[i]]++
		}
		heirs := balance(members, last)

		least, stay, larger := len(last)/len(members), 0, 0
		for _, m := range members {
			if n := len(slices.DeleteFunc(slices.Clone(heirs), func(h MemberID) bool { return h != m })); n != least && n != least+1 {
				t.Fatalf("%v share %v as %v", members, last, heirs)
			}
			stay += min(has[m], least)
			larger += min(max(has[m]-least, 0), 1)
		}
		stay += min(larger, len(last)%len(members))
		for _, i := range random.Perm(len(last)) {
			if last[i] == heirs[i] {
				stay--
			}
			last[i] = heirs[i]
			if again := balance(members, last); !slices.Equal(again, heirs) {
				t.Fatalf("%v share %v as %v, and no longer as %v", members, last, again, heirs)
			}
		}
		if stay != 0 {
			t.Fatalf("%d more partitions could have stayed", stay)
		}
	}
}

func TestAPartitionGoesOnlyToAMemberThatKnowsOfIt(t *testing.T) {
	got := share([]Member{{1, 2}, {2, 4}, {3, 4}}, []MemberID{1, 2, 0, 0, 0})
	if want := []MemberID{1, 2, 2, 3, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhoIsPresent(t *testing.T) {
	now, roll := time.Unix(1, 0), Roll(0).Next()
	me, other := NewRoster(1), NewRoster(2)
	me.NewSession()
	session := other.NewSession()
	slots := []Entry{other.Entry(roll, 4)}
	call := func() {
		roll = roll.Next()
		slots = append(slots[:1], me.Entry(roll, 4))
		me.Read(now, slots, roll)
	}
	expect := func(when string, n int) {
		t.Helper()
		me.Read(now, slots, roll)
		if got := me.Members(); len(got) != n {
			t.Fatalf("%s, the members are %v", when, got)
		}
	}
	me.Read(now, slots, roll)
	call()
	expect("before the other has answered", 0)
	slots[0] = other.Entry(roll, 4)
	expect("once it has", 2)

	me.NewSession()
	me.Freed(session)
	call()
	expect("after a fault that both have met", 2)
	now = now.Add(RollPatience)
	expect("when it has not come back from that", 1)

	session = other.NewSession()
	slots[0] = other.Entry(roll, 4)
	expect("when it has", 2)
	me.Freed(session)
	expect("when it dies alone", 1)
}

// A member that calls the roll stores its own answer first.
func TestAnAnswerThatIsReadBeforeItsCallCounts(t *testing.T) {
	now, roll := time.Unix(1, 0), Roll(0).Next()
	me, other := NewRoster(1), NewRoster(2)
	me.NewSession()
	other.NewSession()
	me.Read(now, nil, roll)
	slots := []Entry{other.Entry(roll.Next(), 4), me.Entry(roll, 4)}
	me.Read(now, slots, roll)
	me.Read(now, slots, roll.Next())
	me.Read(now.Add(time.Hour), slots, roll.Next().Next())
	if got := me.Members(); len(got) != 2 {
		t.Errorf("just after the next call, the members are %v", got)
	}
}
