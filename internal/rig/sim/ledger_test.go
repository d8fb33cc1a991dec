package sim_test

import (
	"fmt"
	"reflect"
	"strings"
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

func TestTheLedger(t *testing.T) {
	const s = time.Second
	call := func(member, number int, from, to time.Duration) sim.Call {
		return sim.Call{Span: sim.Span{From: from, To: to}, Member: member, Number: number, Partition: "p", Offset: int64(number), Done: true}
	}
	dies, paused := sim.Step{At: s, Until: s, Action: sim.Die}, sim.Step{At: s / 2, Until: 9 * s, Action: sim.Pause}
	kill := sim.Step{Until: 60 * s, Action: sim.Kill}
	twice := []sim.Call{call(0, 0, 0, s/4), call(0, 1, s/4, s/2), call(1, 1, 2*s, 3*s)}
	for name, c := range map[string]struct {
		steps     []sim.Step
		calls     []sim.Call
		committed int64
		want      string
	}{
		"a loss":                        {calls: twice[:1], want: "never handled"},
		"a repeat":                      {calls: twice, want: "handled twice"},
		"a repeat after a death":        {steps: []sim.Step{dies}, calls: twice},
		"a repeat of what it committed": {steps: []sim.Step{dies}, calls: twice, committed: 1, want: "handled twice"},
		"an overlap":                    {calls: []sim.Call{call(1, 0, s/4, s/2), call(0, 1, 0, s)}, want: "overlap"},
		"an overlap in a pause":         {steps: []sim.Step{paused}, calls: []sim.Call{call(1, 0, s, 2*s), call(0, 1, 0, 9*s)}},
		"a short wait after a kill":     {steps: []sim.Step{kill}, calls: []sim.Call{call(0, 0, 3*s, 3*s), call(0, 1, 3*s, 3*s)}},
		"a long one":                    {steps: []sim.Step{kill}, calls: []sim.Call{call(0, 0, 5*s, 5*s), call(0, 1, 5*s, 5*s)}, want: "no owner"},
	} {
		var ledger sim.Ledger
		for _, call := range c.calls {
			ledger.Called(call)
		}
		ledger.Committed(s/2, 0, "p", c.committed)
		var got string
		ledger.Check(sim.Schedule{Steps: c.steps}, make([]time.Duration, 2), func(format string, args ...any) { got += fmt.Sprintf(format, args...) })
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
