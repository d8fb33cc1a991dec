package figures

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/benchmarks/internal/chaos"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/rig/rigtest"
	"github.com/warren/warren/benchmarks/internal/soak"
	"github.com/warren/warren/benchmarks/internal/throughput"
	"github.com/warren/warren/internal/rig/ledger"
)

func TestEverySuiteHasASection(t *testing.T) {
	for _, s := range throughput.Scenarios {
		for _, suite := range s.Suites {
			if suite != "headline" && suite != "targets" && suite != throughput.PageSuite && !slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(s.suites, suite) }) {
				t.Errorf("%s is in the suite %q, which the page would leave out", s.Name, suite)
			}
		}
	}
}

func TestThePageSuiteHasEveryWorkloadOfThePage(t *testing.T) {
	suite, _ := throughput.Select([]string{throughput.PageSuite})
	for _, w := range slices.Concat(rates, latencies) {
		if !slices.ContainsFunc(suite, func(s *throughput.Scenario) bool { return s.Name == w.scenario }) {
			t.Errorf("%s would not be measured", w.scenario)
		}
	}
}

func TestReportRewritesOnlyItsPartOfThePage(t *testing.T) {
	dir := t.TempDir()
	save := func(name string, value any) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := rig.WriteJSON(path, value); err != nil {
			t.Fatal(err)
		}
	}
	run := func(day int, rate float64) report.Report {
		entry := func(name string, rate float64) report.Entry {
			return report.Entry{Contender: name, Samples: []report.Sample{{Metrics: map[report.Metric]float64{report.Rate: rate}}}}
		}
		return report.Report{Format: report.Format, Started: time.Date(2000, 1, day, 0, 0, 0, 0, time.UTC), Results: []report.Result{{
			Scenario: throughput.HeadlinePublish, Entries: []report.Entry{entry(rig.NameWarren, rate), entry(rig.NamePeer, 200e3)}, Targets: []report.Outcome{{Target: "3x"}},
		}}}
	}
	save("a/results.json", run(2, 500e3))
	save("b/results.json", run(1, 900e3))
	save("chaos.json", chaos.Report{Format: report.Format, Faults: []string{"cut"}, Clients: []chaos.Outcome{{Client: rig.NameWarren, Verdict: ledger.Verdict{Lost: 7}}}})
	save("soak.json", soak.Report{Format: report.Format, Readings: make([]soak.Vitals, soak.MinReadings), Error: "a gap"})
	page, readme, tables := filepath.Join(dir, "page.md"), filepath.Join(dir, "README.md"), filepath.Join(dir, "tables.md")
	for _, file := range []string{page, readme} {
		if err := os.WriteFile(file, []byte("before\n"+figuresBegin+"stale\n"+figuresEnd+"after\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := rigtest.Run(t, Command(), dir, "--page", page, "--readme", readme, "--tables", tables); err != nil {
		t.Fatal(err)
	}
	for file, wants := range map[string][]string{
		page:   {"before\n" + figuresBegin, "| publish 100 B | 500k/s | 2.5x |", figuresEnd + "after\n"},
		readme: {"before\n" + figuresBegin, "| 500k/s | 200k/s | 2.5x |", figuresEnd + "after\n"},
		tables: {"| 500k/s | 200k/s (2.50x) |", "| 3x | **missed** |", "| lost | 7 |", "a gap"},
	} {
		data, _ := os.ReadFile(file)
		got := string(data)
		for _, want := range wants {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in:\n%s", want, got)
			}
		}
		if strings.Contains(got, "stale") || strings.Contains(got, "900k") {
			t.Errorf("old figures are left:\n%s", got)
		}
	}
	for _, chart := range []string{"headline", "size", "soak"} {
		if _, err := os.Stat(filepath.Join(dir, "charts", chart+".svg")); err != nil {
			t.Error(err)
		}
	}
	save("b/results.json", report.Report{Format: report.Format + 1})
	if _, err := rigtest.Run(t, Command(), dir, "--page", page); err == nil || !strings.Contains(err.Error(), "format") {
		t.Errorf("another format: %v", err)
	}
}
