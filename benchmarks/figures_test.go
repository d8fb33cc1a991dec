package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/benchmarks/internal/ledger"
	"github.com/warren/warren/benchmarks/internal/report"
)

func TestEverySuiteHasASection(t *testing.T) {
	for _, s := range scenarios {
		for _, suite := range s.suites {
			if suite != "headline" && suite != "targets" && !slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(s.suites, suite) }) {
				t.Errorf("%s is in the suite %q, which the page would leave out", s.name, suite)
			}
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
		if err := writeJSON(path, value); err != nil {
			t.Fatal(err)
		}
	}
	run := func(day int, rate float64) report.Report {
		entry := func(name string, rate float64) report.Entry {
			return report.Entry{Contender: name, Samples: []report.Sample{{Metrics: map[report.Metric]float64{report.Rate: rate}}}}
		}
		return report.Report{Format: report.Format, Started: time.Date(2000, 1, day, 0, 0, 0, 0, time.UTC), Results: []report.Result{{
			Scenario: headlinePublish, Entries: []report.Entry{entry(nameWarren, rate), entry(namePeer, 200e3)}, Targets: []report.Outcome{{Target: "3x"}},
		}}}
	}
	save("a/results.json", run(2, 500e3))
	save("b/results.json", run(1, 900e3))
	save("chaos.json", chaosReport{Format: report.Format, Faults: []string{"cut"}, Clients: []chaosOutcome{{Client: nameWarren, Verdict: ledger.Verdict{Lost: 7}}}})
	save("soak.json", soakReport{Format: report.Format, Readings: make([]vitals, minReadings), Error: "a gap"})
	page := filepath.Join(dir, "page.md")
	if err := os.WriteFile(page, []byte("before\n"+figuresBegin+"stale\n"+figuresEnd+"after\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := runCommand(t, "report", dir, "--page", page); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(page)
	got := string(data)
	for _, want := range []string{"before\n" + figuresBegin, "| 500k/s | 200k/s (2.50x) |", "| 3x | **missed** |", "| lost | 7 |", "a gap", figuresEnd + "after\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
	if strings.Contains(got, "stale") || strings.Contains(got, "900k") {
		t.Errorf("old figures are left:\n%s", got)
	}
	for _, chart := range []string{"headline", "size", "soak"} {
		if _, err := os.Stat(filepath.Join(dir, "charts", chart+".svg")); err != nil {
			t.Error(err)
		}
	}
	save("b/results.json", report.Report{Format: report.Format + 1})
	if _, err := runCommand(t, "report", dir, "--page", page); err == nil || !strings.Contains(err.Error(), "format") {
		t.Errorf("another format: %v", err)
	}
}
