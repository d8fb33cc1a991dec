package report

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func entry(contender string, m Metric, values ...float64) Entry {
	e := Entry{Contender: contender}
	for _, v := range values {
		e.Samples = append(e.Samples, Sample{Messages: 10, Metrics: map[Metric]float64{m: v}})
	}
	return e
}

var example = Report{Results: []Result{
	{
		Scenario: "publish/size=<100>",
		Entries:  []Entry{entry("warren", Rate, 1.1e6, 0.9e6, 1e6), entry("peer", Rate, 200e3, 300e3), {Contender: "ceiling", Error: "no\nleader"}},
		Targets:  []Outcome{{Target: "5x the peer", Reached: "4.00x"}},
	},
	{Scenario: "confirm", Entries: []Entry{entry("warren", P50, 250e3), entry("peer", P50, 500e3)}},
}}

func TestTable(t *testing.T) {
	var b strings.Builder
	if err := example.Table(&b); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(b.String()), " ")
	for _, want := range []string{"warren 1.00M/s ±10%", "peer 250k/s ±20% 4.00x", "ceiling failed: no leader", "MISSED 5x the peer 4.00x", "peer 0.50 ms 0.50x"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, &b)
		}
	}
	if r := example.Results[0].Ratio("ceiling", Rate); r >= 0 || r <= 0 {
		t.Errorf("the ratio to a failed contender is %v, which could meet a target", r)
	}
}

func TestBenchstat(t *testing.T) {
	var b strings.Builder
	if err := example.Benchstat(&b); err != nil {
		t.Fatal(err)
	}
	if got := b.String(); strings.Count(got, "\nBenchmark") != 7 || !strings.Contains(got, "\nBenchmarkConfirm/client=peer 10 500000 p50-ns\n") {
		t.Errorf("got:\n%s", got)
	}
}

func TestChartsAreDrawnToScale(t *testing.T) {
	var chart struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
		Line struct {
			Points string `xml:"points,attr"`
		} `xml:"polyline"`
	}
	if err := xml.Unmarshal(Bars("a & b", "", example.Results), &chart); err != nil {
		t.Fatal(err)
	}
	if len(chart.Rects) != 3 || chart.Rects[1].Width != "472.7" || chart.Rects[2].Width != "118.2" {
		t.Errorf("bars: %v", chart.Rects)
	}
	if err := xml.Unmarshal(Lines("", "", time.Minute, []Series{{"sockets", Sockets, []float64{2, 4}}}), &chart); err != nil {
		t.Fatal(err)
	}
	if want := "417.0,144.0 744.0,94.0 "; chart.Line.Points != want {
		t.Errorf("points: %q, want %q", chart.Line.Points, want)
	}
}

func TestARatioOfMergedRunsIsTheMedianOfTheirs(t *testing.T) {
	var runs []Result
	for _, rates := range [][2]float64{{1, 2}, {8, 4}, {9, 3}} {
		runs = append(runs, Result{Entries: []Entry{entry("warren", Rate, rates[0]), entry("peer", Rate, rates[1])}})
	}
	if got := Merge(runs).Ratio("peer", Rate); got != 2 {
		t.Errorf("got %v", got)
	}
}
