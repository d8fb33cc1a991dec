package sac_test

import (
	"testing"
	"time"

	"github.com/warren/warren/sac"
)

func TestTurnsThatNeverCountComeToAnEnd(t *testing.T) {
	var turns sac.Turns
	start := time.Unix(1e9, 0)
	now, taken := start, 0
	for signs := (sac.Signs{NeedsCall: true}); ; signs = (sac.Signs{}) {
		due, _, wake := turns.Due(now, signs)
		if due {
			taken++
			turns.Taken(now, true, false, false) // Its handlers are too slow to leave in time.
			continue
		}
		if wake.IsZero() {
			break
		}
		now = wake
	}
	if took := now.Sub(start); taken != 7 || took < 75*time.Second {
		t.Errorf("%d turns in %v", taken, took)
	}
}

func TestSuspicionTakesOneTurnAMinuteUnlessALockIsLost(t *testing.T) {
	var turns sac.Turns
	for i, step := range []struct {
		second    int64
		signs     sac.Signs
		ownerless bool
	}{
		{0, sac.Signs{Reorder: true}, true}, {30, sac.Signs{Reorder: true}, false}, {61, sac.Signs{Reorder: true}, true},
		{62, sac.Signs{NeedsCall: true}, false}, {63, sac.Signs{Reorder: true}, true},
	} {
		if _, ownerless, _ := turns.Due(time.Unix(1e9+step.second, 0), step.signs); ownerless != step.ownerless {
			t.Errorf("step %d: ownerless is %t", i, ownerless)
		}
	}
}

func TestAMemberThatIsAloneLeavesNothing(t *testing.T) {
	var turns sac.Turns
	turns.Taken(time.Unix(1e9, 0), true, true, true)
	if turns.Leaves(false) || !turns.Leaves(true) {
		t.Error("it goes by something else than having company")
	}
}

func TestPartitionsThatNoOrderExplainsTakeATurn(t *testing.T) {
	for shares, want := range map[string]bool{"....": true, "..x.": false, "xxxx": false, ".x.x": false, "x..x": false, "x.xx": true, "xx..": true, "..xx": true, "x.x..": true} {
		var (
			turns sac.Turns
			signs sac.Signs
		)
		for _, c := range shares {
			signs.Chosen = append(signs.Chosen, c == 'x')
		}
		now := time.Unix(1e9, 0)
		early, _, _ := turns.Due(now, signs)
		due, _, _ := turns.Due(now.Add(time.Minute), signs)
		again, _, _ := turns.Due(now.Add(time.Hour), signs)
		if early || due != want || again {
			t.Errorf("%s: a turn is due at once: %t, later: %t, and again: %t", shares, early, due, again)
		}
	}
}

func TestAMemberThatHasNoPartitionTakesOneMoreTurn(t *testing.T) {
	var (
		turns sac.Turns
		taken int
	)
	now := time.Unix(1e9, 0)
	for range 600 {
		now = now.Add(time.Second)
		if due, _, _ := turns.Due(now, sac.Signs{Chosen: []bool{false, false}}); due {
			taken++
			turns.Due(now, sac.Signs{})
			turns.Taken(now, true, true, false)
		}
	}
	if taken != 1 {
		t.Errorf("it took %d turns", taken)
	}
}
