package sim_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/warren/warren/internal/rig/sim"
)

func TestASeedGivesOneSchedule(t *testing.T) {
	for seed := range uint64(1000) {
		s := sim.Generate(seed)
		if !reflect.DeepEqual(s, sim.Generate(seed)) || len(s.Survivors()) == 0 {
			t.Fatalf("it differs, or has no survivor: %v", s)
		}
	}
}

func TestAKillExcusesOnlyAShortWait(t *testing.T) {
	const s = time.Second
	allowances := sim.Schedule{Steps: []sim.Step{{Until: 60 * s, Action: sim.Kill}}}.Allowances()
	if short, long := sim.Excess(sim.Span{To: 3 * s}, allowances), sim.Excess(sim.Span{To: 5 * s}, allowances); short != 0 || long <= s {
		t.Errorf("the excess is %v after 3 s, and %v after 5 s", short, long)
	}
}
