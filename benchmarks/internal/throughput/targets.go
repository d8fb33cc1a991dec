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

// Judge gives the outcomes of a result's targets, where those need no other result.
func Judge(r report.Result) []report.Outcome { return findScenario(r.Scenario).outcomes(r, nil) }

// holds is a target without a figure.
func holds(text string, met func(report.Result) bool) target {
	return target{text: text, judge: func(r report.Result, _ []report.Result) (float64, bool) { return math.NaN(), met(r) }}
}

func shareOfCeiling(contender string, percent float64) target {
	return target{fmt.Sprintf("%s: %v%% of the ceiling", contender, percent), func(r report.Result, _ []report.Result) (float64, bool) {
		share := 100 * r.Over(contender, rig.NameCeiling, report.Rate)
		return share, share >= percent
	}, "%.0f%%"}
}

func ofCeiling(percent float64) []target { return []target{shareOfCeiling(rig.NameWarren, percent)} }

func timesRateOf(other string, times float64) target {
	return target{fmt.Sprintf("%s: %vx the %s", rig.NameWarren, times, other), func(r report.Result, _ []report.Result) (float64, bool) {
		reached := r.Over(rig.NameWarren, other, report.Rate)
		return reached, reached >= times
	}, "%.2fx"}
}

func addsToMedianOf(other string, limit time.Duration) target {
	return target{fmt.Sprintf("%s: p50 at most %v above the %s", rig.NameWarren, limit, other), func(r report.Result, _ []report.Result) (float64, bool) {
		added := r.Median(rig.NameWarren, report.P50) - r.Median(other, report.P50)
		return added / 1e6, added <= float64(limit)
	}, "%.1f ms"}
}

func withinFourTimes(budget float64) target {
	return target{"at most 4x BufferBytes above an idle process", func(r report.Result, _ []report.Result) (float64, bool) {
		times := r.Median(rig.NameWarren, report.AddedMemory) / budget
		return times, times <= 4
	}, "%.1fx"}
}

// flatFrom compares the peak memory with that of an earlier scenario.
func flatFrom(base string) target {
	return target{"at most 1.25x the memory of a tenth of the messages", func(r report.Result, earlier []report.Result) (float64, bool) {
		i := slices.IndexFunc(earlier, func(r report.Result) bool { return r.Scenario == base })
		if i < 0 {
			return math.NaN(), false
		}
		growth := r.Median(rig.NameWarren, report.Memory) / earlier[i].Median(rig.NameWarren, report.Memory)
		return growth, growth <= 1.25
	}, "%.2fx"}
}

var (
	leanerThanPeer = target{"at most 0.6x the peer's CPU", func(r report.Result, _ []report.Result) (float64, bool) {
		share := r.Over(rig.NameWarren, rig.NamePeer, report.CPU)
		return share, share <= 0.6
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
	{HeadlinePublish, ofCeiling(90)},
	{"publish/sub-entries=none", ofCeiling(80)},
	{headlineConsume, append(ofCeiling(45), shareOfCeiling(rig.NameChunks, 85))},
	{"consume/size=1000", ofCeiling(70)},
	{"consume/size=10000", ofCeiling(70)},
	{"consume/size=100000", ofCeiling(70)},
	{"consume/partitions=30", ofCeiling(75)},
	{"service/orders", []target{leanerThanPeer}},
	{"publish/partitions=300", ofCeiling(70)},
	{"consume/rtt=20ms", ofCeiling(80)},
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
	for _, name := range []string{"confirm/rate=1000", "end-to-end/rate=20000", "keys/handler=5ms", "pipeline/3-into-5", "pipeline/rate=20000"} {
		pick(PageSuite, findScenario(name))
	}
	for _, row := range targetRows {
		s := findScenario(row.scenario).aiming(row.targets...)
		pick(targetsSuite, s)
		pick(PageSuite, s)
	}
}
