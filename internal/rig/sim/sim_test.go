package sim_test

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/internal/rig/sim"
	"github.com/warren/warren/internal/testutil"
)

var (
	seedsFlag = flag.Uint64("seeds", 0, "how many seeds to run (default 100, or 5 with -race or -short)")
	firstFlag = flag.Uint64("first", 1, "the first seed")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // A run keeps little and discards much.
	testutil.Main(m)
}

func seeds() uint64 {
	info, _ := debug.ReadBuildInfo()
	switch {
	case *seedsFlag > 0:
		return *seedsFlag
	case testing.Short() || info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}):
		return 5
	}
	return 100
}

// sweep runs a workload through the seeds, on every core.
func sweep(t *testing.T, workload func(seed uint64) sim.Workload) {
	var (
		taken   atomic.Uint64
		workers sync.WaitGroup
	)
	count := seeds()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= count; n = taken.Add(1) {
				seed := *firstFlag + n - 1
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { sim.Run(t, sim.Generate(seed), workload(seed)) })
			}
		})
	}
	workers.Wait()
}

func TestGroup(t *testing.T) { sweep(t, func(uint64) sim.Workload { return new(sim.Group) }) }

func TestPipeline(t *testing.T) { sweep(t, func(uint64) sim.Workload { return new(sim.Pipeline) }) }

func TestGrowth(t *testing.T) { sweep(t, func(uint64) sim.Workload { return new(sim.Growth) }) }

func TestWays(t *testing.T) {
	sweep(t, func(seed uint64) sim.Workload {
		return &sim.Group{Way: sim.Way(seed % 4), InStore: seed%4 == 0 || seed/4%2 == 0}
	})
}

// In some of this schedule's runs, another standby's challenge comes while the member waits for a successor.
func TestAMemberThatIsChosenAgainUntoldTakesATurn(t *testing.T) {
	for range seeds() / 5 {
		sim.Run(t, sim.Generate(158), new(sim.Group))
	}
}
