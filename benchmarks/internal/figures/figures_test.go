package figures

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/rig/rigtest"
	"github.com/warren/warren/benchmarks/internal/throughput"
)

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
	run := func(rates ...float64) report.Report {
		ours := report.Entry{Contender: rig.NameWarren}
		for _, rate := range rates {
			ours.Samples = append(ours.Samples, report.Sample{Metrics: map[report.Metric]float64{report.Rate: rate}})
		}
		peer := report.Entry{Contender: rig.NamePeer, Samples: []report.Sample{{Metrics: map[report.Metric]float64{report.Rate: 200e3}}}}
		return report.Report{Format: report.Format, Results: []report.Result{{Scenario: throughput.HeadlinePublish, Entries: []report.Entry{ours, peer}}}}
	}
	page, readme := filepath.Join(dir, "page.md"), filepath.Join(dir, "README.md")
	for _, file := range []string{page, readme} {
		if err := os.WriteFile(file, []byte("before\n"+figuresBegin+"stale\n"+figuresEnd+"after\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("a/results.json", run(100e3, 500e3, 600e3))
	save("b/results.json", run(900e3, 900e3, 900e3))
	if _, err := rigtest.Run(t, Command(), dir, filepath.Join(dir, "a"), "--page", page); err == nil || !strings.Contains(err.Error(), "at least 3") {
		t.Errorf("two runs, one of them named twice: %v", err)
	}
	save("c/results.json", run(400e3))
	if _, err := rigtest.Run(t, Command(), dir, "--page", page, "--readme", readme); err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]string{page: "| publish 100 B | 500k/s ±50% | 2.5x |", readme: "| 500k/s | 200k/s | 2.5x |"} {
		data, _ := os.ReadFile(file)
		got := string(data)
		if !strings.HasPrefix(got, "before\n"+figuresBegin) || !strings.HasSuffix(got, figuresEnd+"after\n") || !strings.Contains(got, want) || strings.Contains(got, "stale") {
			t.Errorf("want %q in place of the stale part:\n%s", want, got)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "charts", "headline.svg")); err != nil {
		t.Error(err)
	}
	save("b/results.json", report.Report{Format: report.Format + 1})
	if _, err := rigtest.Run(t, Command(), dir, "--page", page); err == nil || !strings.Contains(err.Error(), "format") {
		t.Errorf("another format: %v", err)
	}
}
