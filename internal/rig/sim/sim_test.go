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

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/rig/pause"
	"github.com/warren/warren/internal/rig/sim"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/internal/testutil"
)

var (
	seedsFlag   = flag.Uint64("seeds", 0, "how many seeds to run (default 100, or 2 with -race or -short)")
	firstFlag   = flag.Uint64("first", 1, "the first seed")
	withFlag    = flag.String("with", "", "run only the seeds whose schedule has this action, such as 'pause member'")
	handlerFlag = flag.String("handler", workload.MixedHandler, "the pipeline's handler: "+workload.HandlerNames())
	retainFlag  = flag.Int64("retain", 60_000, "how many bytes each source partition keeps in TestPipelineUnderRetention; a destination keeps five times that")
)

func TestMain(m *testing.M) {
	pause.Main("../workload")
	journal.SaveEvery = 800  // So a few keys are saved often, in the journal and in streams of their own.
	debug.SetGCPercent(1000) // A run keeps little and discards much.
	testutil.Main(m)
}

func seeds() uint64 {
	switch {
	case *seedsFlag > 0:
		return *seedsFlag
	case testing.Short() || pause.Racing():
		return 2
	}
	return 100
}

// sweep runs a workload through the seeds, on every core.
func sweep(t *testing.T, spec workload.Spec) { sweepBy(t, sim.Generate, spec) }

func sweepBy(t *testing.T, generate func(seed uint64) sim.Schedule, spec workload.Spec) {
	var (
		taken   atomic.Uint64
		workers sync.WaitGroup
	)
	count := seeds()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= count; n = taken.Add(1) {
				schedule := generate(*firstFlag + n - 1)
				if *withFlag == "" || slices.ContainsFunc(schedule.Steps, func(s sim.Step) bool { return s.Action == sim.Action(*withFlag) }) {
					t.Run(fmt.Sprint("seed=", schedule.Seed), func(t *testing.T) { run(t, schedule, spec) })
				}
			}
		})
	}
	workers.Wait()
}

func run(t *testing.T, schedule sim.Schedule, spec workload.Spec) {
	if err := sim.Run(t, schedule, spec); err != nil {
		t.Error(err)
	}
}

func TestGroup(t *testing.T) { sweep(t, workload.Spec{Name: "group"}) }

func TestShares(t *testing.T) { sweepBy(t, sim.GenerateCalm, workload.Spec{Name: "group"}) }

func TestWays(t *testing.T) { sweep(t, workload.Spec{Name: "ways"}) }

func TestGrowth(t *testing.T) { sweep(t, workload.Spec{Name: "growth"}) }

func TestPipeline(t *testing.T) {
	sweep(t, workload.Spec{Name: "pipeline", Handler: *handlerFlag})
}

func TestPipelineUnderRetention(t *testing.T) {
	sweep(t, workload.Spec{Name: "pipeline", Handler: *handlerFlag, Retain: *retainFlag})
}

func TestState(t *testing.T) { sweep(t, workload.Spec{Name: "state"}) }

func TestStateUnderRetention(t *testing.T) {
	sweep(t, workload.Spec{Name: "state", Retain: 5 * *retainFlag}) // Its partitions have more notes, and a growth has several shards read each.

}

func TestPurePipeline(t *testing.T) {
	sweep(t, workload.Spec{Name: "pipeline", Handler: workload.PureHandler})
}
