package throughput

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
)

// A target is a goal that the table reports as met or missed.
type target struct {
	text string
	// judge gets a scenario's result, and those before it in the same run. The
	// figure is NaN if something that it needs did not run.
	judge func(r report.Result, earlier []report.Result) (figure float64, met bool)
	// format shows the figure.
	format string
}

// outcomes judges the targets whose contenders ran.
func (s *Scenario) outcomes(r report.Result, earlier []report.Result) (all []report.Outcome) {
	complete := len(r.Entries) == len(s.contenders)
	failed := slices.ContainsFunc(r.Entries, func(e report.Entry) bool { return e.Error != "" })
	for _, t := range s.targets {
		figure, met := t.judge(r, earlier)
		switch {
		case !math.IsNaN(figure):
			all = append(all, report.Outcome{Target: t.text, Met: met, Reached: fmt.Sprintf(t.format, figure)})
		case complete && (failed || t.format == ""):
			all = append(all, report.Outcome{Target: t.text, Met: met})
		}
	}
	return all
}

// holds is a target without a figure.
func holds(text string, met func(report.Result) bool) target {
	return target{text: text, judge: func(r report.Result, _ []report.Result) (float64, bool) { return math.NaN(), met(r) }}
}

func ratio(r report.Result, of, to string, m report.Metric) float64 {
	return r.Median(of, m) / r.Median(to, m)
}

func shareOfCeiling(contender string, percent float64) target {
	return target{fmt.Sprintf("%s: %v%% of the ceiling", contender, percent), func(r report.Result, _ []report.Result) (float64, bool) {
		share := 100 * ratio(r, contender, rig.NameCeiling, report.Rate)
		return share, share >= percent
	}, "%.0f%%"}
}

func timesRateOf(other string, times float64) target {
	return target{fmt.Sprintf("%s: %vx the %s", rig.NameWarren, times, other), func(r report.Result, _ []report.Result) (float64, bool) {
		reached := ratio(r, rig.NameWarren, other, report.Rate)
		return reached, reached >= times
	}, "%.2fx"}
}

func addsToMedianOf(other string, limit time.Duration) target {
	return target{fmt.Sprintf("%s: p50 at most %v above the %s", rig.NameWarren, limit, other), func(r report.Result, _ []report.Result) (float64, bool) {
		added := r.Median(rig.NameWarren, report.P50) - r.Median(other, report.P50)
		return added / 1e6, added <= float64(limit)
	}, "%.1f ms"}
}

func cpuAtMost(contender string, ns float64) target {
	return target{fmt.Sprintf("%s: at most %v ns of CPU", contender, ns), func(r report.Result, _ []report.Result) (float64, bool) {
		cpu := r.Median(contender, report.CPU)
		return cpu, cpu <= ns
	}, "%.0f ns"}
}

// publishesAt holds both Send and SendBatch to a share of the ceiling and a CPU time.
func publishesAt(percent, ns float64) []target {
	return []target{
		shareOfCeiling(rig.NameWarren, percent), shareOfCeiling(rig.NameBatch, percent),
		cpuAtMost(rig.NameWarren, ns), cpuAtMost(rig.NameBatch, ns),
	}
}

// allocatesUnder is a target on allocations per message. Setting up allocates a
// little, so "none" is under 0.01.
func allocatesUnder(contender string, limit float64) target {
	return target{fmt.Sprintf("%s: under %v allocations a message", contender, limit), func(r report.Result, _ []report.Result) (float64, bool) {
		allocs := r.Median(contender, report.Allocs)
		return allocs, allocs < limit
	}, "%.3f"}
}

// growsLittleFrom compares CPU per message with that of an earlier scenario.
func growsLittleFrom(base string) target {
	return target{"CPU at most 2x that on 3 partitions, or growing no more than the ceiling's", func(r report.Result, earlier []report.Result) (float64, bool) {
		i := slices.IndexFunc(earlier, func(r report.Result) bool { return r.Scenario == base })
		if i < 0 {
			return math.NaN(), false
		}
		growth := func(contender string) float64 {
			return r.Median(contender, report.CPU) / earlier[i].Median(contender, report.CPU)
		}
		ours := growth(rig.NameWarren)
		return ours, ours <= 2 || ours <= growth(rig.NameCeiling)
	}, "%.2fx"}
}

var (
	aheadOfPeer  = timesRateOf(rig.NamePeer, 1)
	halfPeersCPU = target{"at most half the peer's CPU", func(r report.Result, _ []report.Result) (float64, bool) {
		share := ratio(r, rig.NameWarren, rig.NamePeer, report.CPU)
		return share, share <= 0.5
	}, "%.2fx"}
	asPrompt = holds("p50 and p99 no worse than the peer's", func(r report.Result) bool {
		return r.Ratio(rig.NamePeer, report.P50) <= 1 && r.Ratio(rig.NamePeer, report.P99) <= 1
	})
)

func faster(than string, times float64) func(report.Result) bool {
	return func(r report.Result) bool { return r.Ratio(than, report.Rate) >= times }
}

func (s *Scenario) aiming(targets ...target) *Scenario {
	s.targets = targets
	return s
}

// targetRows is the suite "targets", in the order that it runs. The row with a
// broker of its own comes last.
var targetRows = []struct {
	scenario string
	targets  []target
}{
	{HeadlinePublish, append(publishesAt(95, 150), allocatesUnder(rig.NameWarren, 0.01))},
	{"publish/sub-entries=none", publishesAt(90, 100)},
	{headlineConsume, []target{shareOfCeiling(rig.NameWarren, 50), shareOfCeiling(rig.NameChunks, 85), allocatesUnder(rig.NameWarren, 0.1)}},
	{"consume/size=1000", []target{shareOfCeiling(rig.NameWarren, 80), aheadOfPeer}},
	{"consume/size=10000", []target{shareOfCeiling(rig.NameWarren, 80), aheadOfPeer}},
	{"consume/size=100000", []target{shareOfCeiling(rig.NameWarren, 80), aheadOfPeer}},
	{"consume/partitions=30", []target{shareOfCeiling(rig.NameWarren, 80)}},
	{"service/orders", []target{halfPeersCPU}},
	{"shovel/queue-to-queue", []target{timesRateOf(namePlugin, 1.2)}},
	{"publish/partitions=300", []target{growsLittleFrom(HeadlinePublish)}},
	{"consume/partitions=300", []target{growsLittleFrom(headlineConsume)}},
	{"consume/rtt=20ms", []target{shareOfCeiling(rig.NameWarren, 85)}},
}

// Two suites pick their scenarios from the others.
const (
	targetsSuite = "targets"
	// PageSuite is all that docs/performance.md shows.
	PageSuite = "page"
)

// picked holds those suites' scenarios, in the order that they run.
var picked = map[string][]*Scenario{}

// The files' init functions run in the order of their names, so all scenarios are registered by now.
func init() {
	pick := func(suite string, s *Scenario) {
		picked[suite], s.Suites = append(picked[suite], s), append(s.Suites, suite)
	}
	for _, name := range []string{"publish/size=1000", "publish/size=10000", "confirm/rate=1000", "end-to-end/rate=20000", "keys/handler=5ms", "pipeline/3-into-5", "pipeline/rate=20000"} {
		pick(PageSuite, findScenario(name))
	}
	for _, row := range targetRows {
		s := findScenario(row.scenario).aiming(row.targets...)
		pick(targetsSuite, s)
		pick(PageSuite, s)
	}
}
