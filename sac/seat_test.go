package sac_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/sac"
)

// world runs seats against one partition's stored offsets, on a clock of its own.
// The tests play the broker's coordinator.
type world struct {
	t           *testing.T
	now         time.Time
	observation sac.Observation
	stores      int
	agenda      []appointment
	seats       []*seat
	random      *rand.Rand
}

type appointment struct {
	at time.Time
	do func()
}

// seat is a consumer whose term does what the plans say, at once.
type seat struct {
	*sac.Seat
	id           sac.MemberID
	want         sac.Want
	subscribed   bool
	w            *world
	cut, dead    bool // it cannot reach the leader; it does nothing at all
	busy, slow   bool // a handler is running; it does not finish when drained
	term, hold   bool
	passedOver   bool
	handled      int64
	committed    int64
	heard        time.Time
	polls, wakes int
	presses      int
	shakes       int
	log          []string
}

func newWorld(t *testing.T, seats int, seed uint64) (*world, []*seat) {
	w := &world{t: t, now: time.Unix(1e9, 0), observation: sac.Observation{Offset: -1, Last: -1}, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range seats {
		s := &seat{Seat: sac.NewSeat(sac.MemberID(i+1), 10*time.Second, rand.NewPCG(seed, uint64(i))), id: sac.MemberID(i + 1), w: w, handled: -1, committed: -1}
		w.seats = append(w.seats, s)
		s.step(sac.Event{Kind: sac.Tick})
	}
	return w, w.seats
}

func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(d)
	i, _ := slices.BinarySearchFunc(w.agenda, at.Add(1), func(a appointment, t time.Time) int { return a.at.Compare(t) })
	w.agenda = slices.Insert(w.agenda, i, appointment{at, do})
}

// run lets d pass, or less once cond holds. It returns the time that passed.
func (w *world) run(d time.Duration, cond func() bool) time.Duration {
	start := w.now
	for len(w.agenda) > 0 && w.agenda[0].at.Sub(start) <= d {
		if cond != nil && cond() {
			return w.now.Sub(start)
		}
		next := w.agenda[0]
		w.now, w.agenda = next.at, w.agenda[1:]
		next.do()
		if n := len(slices.DeleteFunc(slices.Clone(w.seats), func(s *seat) bool { return !s.handling() })); n > 1 {
			w.t.Fatalf("%d seats are handling at once", n)
		}
	}
	w.now = start.Add(d)
	return d
}

func (s *seat) handling() bool { return s.term && !s.dead && (!s.hold || s.busy) }

func (s *seat) wants(w sac.Want) { s.want = w; s.step(sac.Event{Kind: sac.Wanted, Want: w}) }

// update has the seat want the partition, unless it does, and gives it the broker's word.
func (s *seat) update(active bool) {
	if !s.want.Mine {
		s.wants(sac.Want{Mine: true})
	}
	s.step(sac.Event{Kind: sac.Updated, Active: active})
}

func (s *seat) step(e sac.Event) {
	w := s.w
	if s.dead {
		return
	}
	if !s.cut {
		s.heard = w.now
	}
	plan := s.Step(e, sac.Moment{Now: w.now, Heard: s.heard, Busy: s.busy, Behind: s.handled > s.committed, Committed: s.committed, Attempted: s.committed})
	s.hold, s.passedOver = plan.Hold, plan.PassedOver
	for name, happened := range map[string]bool{"abort": plan.Abort, "leave": plan.Leave, "drain": plan.Drain, "ownerless": plan.Ownerless, "press": plan.Press, "done": plan.Done} {
		if happened && !slices.Contains(s.log, name) {
			s.log = append(s.log, name)
		}
	}
	if plan.Press {
		s.presses++
	}
	if plan.Shake {
		s.shakes++
		w.after(3*time.Second, func() { s.step(sac.Event{Kind: sac.Shaken}) })
	}
	s.subscribed = plan.Join || s.subscribed && !plan.Leave
	if plan.Join {
		w.after(time.Millisecond, func() { s.step(sac.Event{Kind: sac.Joined}) })
	}
	switch {
	case plan.Abort:
		s.busy = false
		s.finish(false)
	case plan.Drain && !s.slow:
		s.finish(true)
	case plan.Start:
		s.term, s.committed, s.handled = true, w.observation.Offset, max(s.handled, w.observation.Offset)
	}
	if plan.Poll != nil {
		s.visit(*plan.Poll)
	}
	s.wakes++
	if wake := s.wakes; !plan.Wake.IsZero() {
		w.after(plan.Wake.Sub(w.now), func() {
			if wake == s.wakes {
				s.step(sac.Event{Kind: sac.Tick})
			}
		})
	}
}

func (s *seat) finish(commit bool) {
	s.w.after(time.Millisecond, func() {
		switch {
		case !s.term || s.dead:
			return
		case commit && s.handled > s.committed && (s.hold || s.cut):
			s.finish(true)
			return
		case commit && s.handled > s.committed:
			s.w.observation.Offset, s.w.observation.Stored, s.committed = s.handled, true, s.handled
		}
		s.term, s.busy = false, false
		s.step(sac.Event{Kind: sac.Finished})
	})
}

// visit stores, and then reads, with time for others to get in between.
func (s *seat) visit(e sac.Poll) {
	w := s.w
	lag := func() time.Duration { return time.Duration(1+w.random.IntN(20)) * time.Millisecond }
	s.polls++
	w.after(lag(), func() {
		if s.cut || s.dead {
			s.step(sac.Event{Kind: sac.Failed})
			return
		}
		if e.Claim != 0 {
			w.observation.Claim, w.stores = e.Claim, w.stores+1
		}
		if e.Heartbeat != 0 {
			w.observation.Heartbeat, w.stores = e.Heartbeat, w.stores+1
		}
		w.after(lag(), func() {
			observation := w.observation
			w.after(lag(), func() { s.step(sac.Event{Kind: sac.Returned, Observation: observation}) })
		})
	})
}

// owned has the first of n seats own the partition.
func owned(t *testing.T, n int) (*world, []*seat) {
	w, s := newWorld(t, n, 1)
	s[0].update(true)
	if took := w.run(time.Minute, s[0].handling); took > 200*time.Millisecond {
		t.Fatalf("the first owner took %v to start", took)
	}
	return w, s
}

func (w *world) takesOver(s *seat, least, most time.Duration) {
	w.t.Helper()
	if took := w.run(2*time.Minute, s.handling); took < least || took > most {
		w.t.Fatalf("the successor started after %v, want %v to %v", took, least, most)
	}
}

func TestAnIdleGroupStoresNothingAndAsksLittle(t *testing.T) {
	w, s := owned(t, 2)
	stores, asked := w.stores, s[0].polls
	w.run(10*time.Minute, nil)
	if w.stores != stores || s[0].polls-asked > 150 || s[1].polls > 80 || !s[0].handling() {
		t.Errorf("%d stores, %d polls by the owner and %d by the standby", w.stores-stores, s[0].polls-asked, s[1].polls)
	}
}

func TestAnOwnerHoldsOverAndHandsOverWhenAsked(t *testing.T) {
	w, s := owned(t, 2)
	s[0].handled = 41
	s[0].step(sac.Event{Kind: sac.Disconnected})
	if s[0].handling() {
		t.Fatal("it went on without looking for a claim")
	}
	w.takesOver(s[0], 0, 100*time.Millisecond)
	w.run(time.Minute, nil)
	s[1].update(true)
	w.takesOver(s[1], 0, 800*time.Millisecond)
	if w.observation.Offset != 41 || slices.Contains(s[0].log, "abort") {
		t.Errorf("the offset is %d, and the former owner did %v", w.observation.Offset, s[0].log)
	}
}

func TestASuccessorWaitsForASlowHandOver(t *testing.T) {
	w, s := owned(t, 2)
	s[0].slow = true
	s[0].step(sac.Event{Kind: sac.Disconnected})
	s[1].update(true)
	w.after(30*time.Second, func() { s[0].finish(true) })
	w.takesOver(s[1], 30*time.Second, 31*time.Second)
}

func TestADeadOwnerIsReplaced(t *testing.T) {
	w, s := owned(t, 2)
	s[0].dead = true
	s[1].update(true)
	w.takesOver(s[1], 1500*time.Millisecond, 1900*time.Millisecond)
}

func TestAnOwnerThatDiedWithItsNodeIsReplacedWithoutTheLock(t *testing.T) {
	w, s := owned(t, 4)
	s[0].dead, w.observation.Last = true, 10
	for _, standby := range s[1:] {
		standby.step(sac.Event{Kind: sac.LeaderMoved})
	}
	if took := w.run(time.Minute, func() bool { return slices.ContainsFunc(s, (*seat).handling) }); took < 7*time.Second || took > 12*time.Second {
		t.Errorf("it took %v", took)
	}
	w.run(time.Minute, nil)
}

func TestAWaitForADeadOwnerGoesOnWhenTheBrokerChoosesTheClaimant(t *testing.T) {
	w, s := owned(t, 2)
	s[0].dead, w.observation.Last = true, 10
	s[1].step(sac.Event{Kind: sac.LeaderMoved})
	before := w.observation.Claim
	w.run(time.Minute, func() bool { return w.observation.Claim != before })
	w.after(5*time.Second, func() { s[1].update(true) })
	w.takesOver(s[1], 7*time.Second, 8*time.Second)
}

func TestAnOwnerThatIsCutOffStopsBeforeItsSuccessorStarts(t *testing.T) {
	w, s := owned(t, 2)
	s[0].busy, s[0].cut = true, true
	s[0].step(sac.Event{Kind: sac.Disconnected})
	s[1].update(true)
	w.takesOver(s[1], 1500*time.Millisecond, 1900*time.Millisecond)
	s[0].cut = false
	w.run(time.Minute, nil)
	if !slices.Contains(s[0].log, "abort") || s[0].term || !s[1].handling() {
		t.Errorf("the former owner did %v", s[0].log)
	}
}

func TestALiveOwnerAnswersChallenges(t *testing.T) {
	w, s := owned(t, 2)
	s[0].handled, w.observation.Last = 3, 10
	s[1].step(sac.Event{Kind: sac.LeaderMoved})
	if w.run(5*time.Minute, s[1].handling) < 5*time.Minute || len(s[0].log)+len(s[1].log) > 0 {
		t.Errorf("the owner did %v, and the standby %v", s[0].log, s[1].log)
	}
}

func TestAnOwnerWithoutTheLockYieldsToAnotherClient(t *testing.T) {
	for name, sign := range map[string]func(*sac.Observation){
		"a heartbeat": func(r *sac.Observation) { r.Heartbeat = 1 << 40 },
		"a commit":    func(r *sac.Observation) { r.Offset, r.Stored = 7, true },
	} {
		w, s := owned(t, 1)
		s[0].step(sac.Event{Kind: sac.Disconnected})
		w.run(time.Second, nil)
		sign(&w.observation)
		if w.run(time.Second, func() bool { return !s[0].term }) == time.Second {
			t.Errorf("it went on after %s", name)
		}
	}
}

func TestAStandbyReportsAPartitionThatNobodyTakes(t *testing.T) {
	w, s := owned(t, 1)
	s[0].update(false)
	w.run(time.Second, nil)
	w.observation.Last = 5
	if took := w.run(time.Minute, func() bool { return slices.Contains(s[0].log, "ownerless") }); took < 7*time.Second || took > 21*time.Second {
		t.Errorf("it joined again after %v", took)
	}
	if took := w.run(5*time.Minute, func() bool { return slices.Contains(s[0].log, "press") }); took < 55*time.Second || took > 75*time.Second {
		t.Errorf("it pressed for the partition after %v more", took)
	}
}

func TestAStandbyTakesAPartitionThatNobodyIsGivenAfterAFault(t *testing.T) {
	for _, fault := range []bool{false, true} { // Without one, the owner is likely another client's slow member.
		w, s := owned(t, 1)
		s[0].update(false)
		w.run(time.Second, nil)
		if fault {
			s[0].step(sac.Event{Kind: sac.Disconnected})
		}
		w.observation.Last = 5
		if took := w.run(time.Minute, s[0].handling); fault != (took < 16*time.Second) || !fault && took < time.Minute {
			t.Errorf("with a fault: %t, it started after %v", fault, took)
		}
	}
}

func TestAHandOverIsAnsweredBeforeTheBrokerGivesUp(t *testing.T) {
	w, s := owned(t, 1)
	s[0].slow = true
	s[0].update(false)
	if took := w.run(time.Hour, func() bool { return slices.Contains(s[0].log, "leave") }); took != 57*time.Second || !slices.Contains(s[0].log, "abort") {
		t.Errorf("after %v it did %v", took, s[0].log)
	}
}

// Here the coordinator and the roster make no sense at all, and seats are cut off at random.
func TestNoTwoSeatsHandleAtOnce(t *testing.T) {
	for seed := range uint64(testutil.Scale(40, 20_000)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, seats := newWorld(t, 3, seed)
			var locked *seat
			for range 25 {
				s := seats[w.random.IntN(3)]
				switch w.random.IntN(6) {
				case 0:
					if locked != nil {
						locked.step(sac.Event{Kind: sac.Disconnected})
					}
					locked = s
					s.update(true)
				case 1:
					s.cut = !s.cut
					s.step(sac.Event{Kind: sac.Disconnected})
				case 2:
					s.busy = s.term && !s.hold
				case 3:
					s.step(sac.Event{Kind: sac.LeaderMoved})
				case 4:
					s.wants(sac.Want{Mine: w.random.IntN(3) > 0, From: w.observation.Heartbeat.Member(), Gone: w.random.IntN(2) == 0})
				default:
					w.observation.Last++
					s.handled = w.observation.Last
				}
				w.run(time.Duration(w.random.Int64N(int64(20*time.Millisecond)<<w.random.IntN(10))), nil)
			}
		})
	}
}

func TestAnOwnerThatLeavesWithoutTheLockIsSucceededAtOnce(t *testing.T) {
	w, s := owned(t, 2)
	s[0].step(sac.Event{Kind: sac.Disconnected})
	s[1].step(sac.Event{Kind: sac.LeaderMoved})
	w.run(time.Second, nil)
	s[0].step(sac.Event{Kind: sac.Closed})
	w.run(time.Second, nil)
	s[1].wants(sac.Want{Mine: true, From: s[0].id, Gone: true})
	w.takesOver(s[1], 0, 400*time.Millisecond)
}

func TestAStandbyThatSawNoNodeFailTakesAnAbandonedPartition(t *testing.T) {
	w, s := owned(t, 2)
	s[0].step(sac.Event{Kind: sac.Disconnected})
	w.run(time.Second, nil)
	s[0].step(sac.Event{Kind: sac.Closed})
	w.observation.Last = 10
	w.run(time.Second, nil)
	w.takesOver(s[1], 7*time.Second, 40*time.Second)
}

func TestAnHeirGetsThePartitionWhereverItStandsInTheLine(t *testing.T) {
	for _, deactivates := range []bool{false, true} {
		w, s := owned(t, 2)
		s[0].handled = 41
		s[0].wants(sac.Want{})
		s[1].wants(sac.Want{Mine: true, From: s[0].id})
		if deactivates {
			s[0].step(sac.Event{Kind: sac.Updated})
		}
		if w.run(time.Second, func() bool { return !s[0].subscribed }) == time.Second {
			t.Fatalf("the holder did only %v", s[0].log)
		}
		s[1].update(true)
		w.takesOver(s[1], 0, 300*time.Millisecond)
		if w.observation.Offset != 41 {
			t.Errorf("the offset is %d", w.observation.Offset)
		}
	}
}

// The broker chooses the first again when the second has gone, and does not tell it.
func TestAnHeirThatHasSteppedDownJoinsAgainWhenItsRivalWithdraws(t *testing.T) {
	for _, rival := range []bool{false, true} { // Without one, another client's member has the partition.
		w, s := newWorld(t, 2, 1)
		s[0].update(true)
		s[0].update(false)
		s[1].wants(sac.Want{Mine: rival})
		w.run(time.Second, nil)
		s[1].wants(sac.Want{})
		w.run(5*time.Second, nil)
		if slices.Contains(s[0].log, "leave") != rival || !s[0].subscribed {
			t.Errorf("with a rival: %t, it did %v", rival, s[0].log)
		}
	}
}

func TestAHolderThatTheRosterHasLostKeepsItsPartition(t *testing.T) {
	w, s := owned(t, 2)
	s[1].wants(sac.Want{Mine: true, From: s[0].id, Gone: true})
	w.run(time.Second, func() bool { return s[1].subscribed })
	s[0].update(false)
	w.run(time.Second, func() bool { return !s[0].subscribed })
	s[1].update(true)
	w.run(5*time.Second, nil)
	s[1].wants(sac.Want{})
	w.run(time.Minute, nil)
	if !s[0].handling() || !slices.Equal(s[0].log, []string{"leave"}) || s[1].subscribed {
		t.Errorf("the holder did %v, and the heir %v", s[0].log, s[1].log)
	}
}

func TestADeadOwnerIsReplacedAsSoonWhileTheBrokerKeepsItsLock(t *testing.T) {
	w, s := owned(t, 2)
	s[0].step(sac.Event{Kind: sac.Disconnected})
	w.run(30*time.Second, nil)
	s[0].dead, w.observation.Last = true, 10
	s[1].wants(sac.Want{Mine: true, From: s[0].id, Gone: true})
	w.takesOver(s[1], 1500*time.Millisecond, 1900*time.Millisecond)
}

func TestAnHeirTakesAnIdlePartitionWhoseLockTheBrokerKeeps(t *testing.T) {
	w, s := owned(t, 2)
	s[0].dead = true
	s[1].wants(sac.Want{Mine: true, From: s[0].id, Gone: true})
	w.takesOver(s[1], 7*time.Second, 8*time.Second)
}

func TestAFormerHoldersLateHeartbeatChangesNothing(t *testing.T) {
	w, s := owned(t, 2)
	late := w.observation.Heartbeat
	s[0].dead = true
	s[1].update(true)
	w.takesOver(s[1], 0, 2*time.Second)
	s[1].step(sac.Event{Kind: sac.Disconnected})
	w.observation.Heartbeat = late
	w.run(time.Second, nil)
	if !s[1].handling() || w.observation.Heartbeat == late {
		t.Errorf("the holder did %v", s[1].log)
	}
}

// A process that is paused can find, at one event, that it may start and that its time to hand over is up.
func TestATermIsNotAbortedInTheStepThatStartsIt(t *testing.T) {
	w, s := owned(t, 1)
	seat := s[0]
	seat.slow, seat.busy, seat.cut = true, true, true
	seat.update(false)
	w.run(time.Minute, func() bool { return !seat.term })
	seat.dead = true // From here the test gives the events.
	at := sac.Moment{Now: w.now.Add(time.Second)}
	if plan := seat.Step(sac.Event{Kind: sac.Failed}, at); plan.Poll == nil {
		at.Now = plan.Wake
		seat.Step(sac.Event{Kind: sac.Tick}, at)
	}
	at.Now = at.Now.Add(time.Minute)
	if plan := seat.Step(sac.Event{Kind: sac.Returned, Observation: w.observation}, at); plan.Abort || plan.Start || !plan.Leave {
		t.Fatalf("the plan is %+v", plan)
	}
}

func TestAnHeirThatIsPassedOverInAnIdlePartitionJoinsOnceMore(t *testing.T) {
	w, s := newWorld(t, 1, 1)
	s[0].wants(sac.Want{Mine: true})
	left := func() bool { return !s[0].subscribed }
	if took := w.run(time.Minute, left); took < 2*time.Second || took > 3*time.Second {
		t.Errorf("it left the lock after %v", took)
	}
	w.run(time.Second, nil)
	if took := w.run(5*time.Minute, left); took < 5*time.Minute { // By now it is likely behind another client's member.
		t.Errorf("it left again after %v", took)
	}
	w.observation.Last = 5
	if took := w.run(time.Minute, left); took > 13*time.Second {
		t.Errorf("a message waited for %v", took)
	}
}

// The broker may come to the rival's subscription only after the rival has left.
func TestAWithdrawalWaitsForASlowSubscription(t *testing.T) {
	w, s := newWorld(t, 1, 1)
	s[0].wants(sac.Want{Mine: true})
	w.run(1500*time.Millisecond, nil)
	s[0].wants(sac.Want{})
	w.run(time.Minute, func() bool { return !s[0].subscribed })
	s[0].step(sac.Event{Kind: sac.LeaderMoved}) // It looks at once, like one whose look was on its way.
	if took := w.run(time.Minute, func() bool { return w.stores > 0 }); took < 3*time.Second || took > 4*time.Second {
		t.Errorf("it has withdrawn %v after it left", took)
	}
}

func TestAnOwnerThatLosesTheLockAsItLeavesIsSucceeded(t *testing.T) {
	w, s := owned(t, 2)
	s[0].step(sac.Event{Kind: sac.Closed})
	s[0].cut = true
	w.run(5*time.Millisecond, nil)
	s[0].step(sac.Event{Kind: sac.Disconnected})
	w.run(100*time.Millisecond, nil)
	s[0].cut = false
	w.run(time.Second, nil)
	s[1].wants(sac.Want{Mine: true, From: s[0].id, Gone: true})
	w.takesOver(s[1], 0, time.Second)
}

func TestAHolderCommitsBeforeItGoesToTheEndOfTheLine(t *testing.T) {
	w, s := owned(t, 1)
	s[0].handled = 41
	s[0].step(sac.Event{Kind: sac.Requeued})
	if w.run(time.Second, func() bool { return !s[0].subscribed }) == time.Second || s[0].term || w.observation.Offset != 41 {
		t.Fatalf("it did %v, and the offset is %d", s[0].log, w.observation.Offset)
	}
	if w.run(time.Second, func() bool { return s[0].subscribed }) == time.Second {
		t.Error("it has not joined again")
	}
}

func TestAnHeirThatPressesInVainStartsOverOnce(t *testing.T) {
	w, s := newWorld(t, 1, 1)
	s[0].wants(sac.Want{Mine: true, Mixed: true, Press: true, Places: 4})
	left := func() bool { return !s[0].subscribed }
	if took := w.run(time.Minute, left); took > 4*time.Second || s[0].presses != 3 {
		t.Errorf("it left after %v and %d presses", took, s[0].presses)
	}
	w.run(time.Second, nil)
	if took := w.run(time.Hour, left); took < time.Hour || s[0].presses != 6 {
		t.Errorf("it left again after %v and %d presses", took, s[0].presses)
	}
	s[0].wants(sac.Want{Mine: true, Mixed: true})
	if !left() {
		t.Error("it keeps places that it may not have")
	}
}

// Members that name different partitions are on different rosters, and may press for the same one.
func TestAnHeirThatIsOustedAtOnceDoesNotPressForEver(t *testing.T) {
	for term, startsOver := range map[time.Duration]bool{time.Second: false, time.Hour: true} {
		w, s := newWorld(t, 1, 1)
		s[0].wants(sac.Want{Mine: true, Mixed: true, Press: true, Places: 2})
		left := func() bool { return !s[0].subscribed }
		w.run(time.Minute, left)
		w.run(time.Second, nil)
		s[0].update(true)
		w.run(term, nil)
		s[0].update(false)
		if got := w.run(time.Minute, left) < time.Minute; got != startsOver {
			t.Errorf("after a term of %v, it started over: %t", term, got)
		}
	}
}

func TestWhatAnHeirTakesForAnotherClientsMember(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		play        func(w *world, former *seat)
		least, most time.Duration
	}{
		"a holder that is finishing": {func(*world, *seat) {}, time.Minute, 62 * time.Second},
		"a holder of an earlier release": {func(w *world, former *seat) {
			former.dead, w.observation.Heartbeat = true, -1<<24
		}, 0, time.Second},
		"a commit": {func(w *world, former *seat) {
			former.dead, w.observation.Heartbeat, w.observation.Last = true, 0, 9
			w.after(5*time.Second, func() { w.observation.Offset = 3 })
		}, 5 * time.Second, 6 * time.Second},
		"messages that only wait": {func(w *world, former *seat) {
			former.dead, w.observation.Heartbeat, w.observation.Last = true, 0, 9
		}, never, never},
		"an idle partition": {func(w *world, former *seat) {
			former.dead, w.observation.Heartbeat = true, 0
		}, 3 * time.Second, 5 * time.Second},
	} {
		w, s := owned(t, 2)
		c.play(w, s[0])
		s[1].wants(sac.Want{Mine: true})
		if took := w.run(never, func() bool { return s[1].passedOver }); took < c.least || took > c.most {
			t.Errorf("%s: after %v, want %v to %v", name, took, c.least, c.most)
		}
	}
}

// Only an heir subscribes after its challenge, so whoever else the broker chooses will start at once.
func TestAHolderThatAStandbyHasChallengedStopsForAnotherClient(t *testing.T) {
	w, s := owned(t, 2)
	before := w.observation.Claim
	w.observation.Last = 10
	w.run(time.Minute, func() bool { return w.observation.Claim != before })
	w.run(5*time.Second, nil)
	s[0].update(false)
	if w.run(time.Second, func() bool { return !s[0].term || !s[0].subscribed }); s[0].term {
		t.Errorf("it goes on, and did %v", s[0].log)
	}
}

func TestAnHeirShakesAnIdlePartitionsLockOnceForEachChange(t *testing.T) {
	w, seats := newWorld(t, 1, 1)
	s := seats[0]
	shakesAfter := func(cause string, least, most time.Duration) {
		t.Helper()
		before := s.shakes
		if took := w.run(time.Minute, func() bool { return s.shakes > before }); took < least || took > most {
			t.Fatalf("it shook %v after %s, want %v to %v", took, cause, least, most)
		}
		s.update(true) // The broker's choice passes over its own place.
		w.run(sac.ShakeEvery, nil)
		s.update(false)
		if w.run(time.Minute, nil); s.shakes != before+1 || w.stores > 0 || len(s.log) > 0 {
			t.Fatalf("after %s it shook %d times, stored %d numbers, and did %v", cause, s.shakes-before, w.stores, s.log)
		}
	}
	for range 2 {
		s.wants(sac.Want{Mine: true, Mixed: true, ShakeAt: w.now.Add(5 * time.Second)})
		shakesAfter("a new want", 5*time.Second, 6*time.Second)
	}
	s.update(true)
	s.update(false)
	shakesAfter("stepping down", 0, 7*time.Second)
}

func TestAnHeirTakesThePartitionIfAShakeLeavesItChosen(t *testing.T) {
	w, s := newWorld(t, 1, 1)
	s[0].wants(sac.Want{Mine: true, Mixed: true, ShakeAt: w.now})
	w.run(time.Minute, func() bool { return s[0].shakes > 0 })
	s[0].update(true)
	w.takesOver(s[0], 2900*time.Millisecond, 3200*time.Millisecond)
}

func TestAnHeirShakesALockWhoseOwnerDoesNotCommit(t *testing.T) {
	for commits, shakes := range map[bool]int{false: 1, true: 0} {
		w, s := newWorld(t, 1, 1)
		w.observation.Last = 9
		s[0].wants(sac.Want{Mine: true, Mixed: true, ShakeAt: w.now})
		if commits {
			w.after(time.Second, func() { w.observation.Offset = 2 })
			w.after(3*time.Second, func() { w.observation.Offset = 3 })
		}
		took := w.run(time.Minute, func() bool { return slices.Contains(s[0].log, "ownerless") })
		if took > 12*time.Second || s[0].shakes != shakes || s[0].subscribed == commits {
			t.Errorf("with commits: %t, it made %d shakes in %v, and did %v", commits, s[0].shakes, took, s[0].log)
		}
	}
}

func TestHoldingOverEndsIfTheLockDoesNotComeBack(t *testing.T) {
	const never = 5 * time.Minute
	for name, c := range map[string]struct {
		mixed, moved, behind bool
		least, most          time.Duration
	}{
		"beside others":                      {true, false, true, 2 * time.Second, 3 * time.Second},
		"beside others, after a node's loss": {true, true, true, 70 * time.Second, 80 * time.Second},
		"with no sign of others":             {false, false, false, 70 * time.Second, 80 * time.Second},
		"at work, with no sign of others":    {false, false, true, never, never},
	} {
		w, s := owned(t, 1)
		s[0].wants(sac.Want{Mine: true, Mixed: c.mixed})
		if c.behind {
			s[0].handled = 41
		}
		s[0].step(sac.Event{Kind: sac.Disconnected})
		if c.moved {
			s[0].step(sac.Event{Kind: sac.LeaderMoved})
		}
		took := w.run(never, func() bool { return !s[0].term })
		if took < c.least || took > c.most || slices.Contains(s[0].log, "abort") {
			t.Errorf("%s: it did %v after %v, want %v to %v", name, s[0].log, took, c.least, c.most)
		}
	}
}

func TestAChallengeForAStallOutlastsANewShareOut(t *testing.T) {
	w, s := owned(t, 2)
	s[0].dead, w.observation.Last = true, 9
	before := w.observation.Claim
	w.run(time.Minute, func() bool { return w.observation.Claim != before })
	w.run(5*time.Second, nil)
	s[1].wants(sac.Want{})
	w.takesOver(s[1], time.Second, 3*time.Second)
}

func TestAMemberThatLosesARaceToStartChallengesItsOwnHeartbeatAtOnce(t *testing.T) {
	w, s := owned(t, 2)
	s[0].dead, w.observation.Last = true, 9
	before := w.observation.Heartbeat
	w.run(time.Minute, func() bool { return w.observation.Heartbeat != before })
	w.observation.Claim += 4 // A rival's, which sees the new heartbeat and stops.
	w.takesOver(s[1], 7*time.Second, 8500*time.Millisecond)
}
