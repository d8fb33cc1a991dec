// Package report turns benchmark samples into tables, files and charts.
package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Format versions the JSON form of a Report.
const Format = 1

// Metric names a measure by its unit, as benchstat shows it.
type Metric string

// The metrics. Those "per op" are per message.
const (
	Rate    Metric = "msgs/s"
	CPU     Metric = "cpu-ns/op"
	Allocs  Metric = "allocs/op"
	Memory  Metric = "peak-rss-bytes"
	Sockets Metric = "sockets"
	P50     Metric = "p50-ns"
	P99     Metric = "p99-ns"
	P999    Metric = "p99.9-ns"

	AddedMemory Metric = "added-rss-bytes"
	PeakHeap    Metric = "peak-heap-bytes"
	IdleHeap    Metric = "idle-heap-bytes"
)

// Sample is one run of one contender.
type Sample struct {
	Messages int64              `json:"messages"`
	Metrics  map[Metric]float64 `json:"metrics"`
}

// Entry is a contender's runs, or why it has none.
type Entry struct {
	Contender string   `json:"contender"`
	Samples   []Sample `json:"samples"`
	Error     string   `json:"error,omitempty"`
}

// Result is a scenario's outcome. Ratios are those of its first entry.
type Result struct {
	Scenario string    `json:"scenario"`
	Note     string    `json:"note,omitempty"`
	Entries  []Entry   `json:"entries"`
	Targets  []Outcome `json:"targets,omitempty"`

	merged bool // each sample is a whole run
}

// Outcome says whether a target was met.
type Outcome struct {
	Target string `json:"target"`
	Met    bool   `json:"met"`
	// Reached is the figure, if the target has one.
	Reached string `json:"reached,omitempty"`
}

// Report is a whole run of the harness.
type Report struct {
	Format  int       `json:"format"`
	Started time.Time `json:"started"`
	Command string    `json:"command"`
	Machine string    `json:"machine"`
	Broker  string    `json:"broker"`
	Results []Result  `json:"results"`
}

// Result finds a scenario's.
func (r Report) Result(scenario string) (Result, bool) {
	if i := slices.IndexFunc(r.Results, func(r Result) bool { return r.Scenario == scenario }); i >= 0 {
		return r.Results[i], true
	}
	return Result{}, false
}

// Merge makes one result of a scenario's, with each contender's medians in one of them as a sample.
func Merge(results []Result) Result {
	merged := Result{Scenario: results[0].Scenario, merged: true}
	for _, first := range results[0].Entries {
		all := Entry{Contender: first.Contender}
		for _, r := range results {
			e, medians := r.entry(first.Contender), Sample{Metrics: map[Metric]float64{}}
			if all.Error = cmp.Or(all.Error, e.Error); len(e.Samples) == 0 {
				continue
			}
			for m := range e.Samples[0].Metrics {
				medians.Metrics[m] = e.median(m)
			}
			all.Samples = append(all.Samples, medians)
		}
		merged.Entries = append(merged.Entries, all)
	}
	return merged
}

// Median returns the middle of values, or NaN if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (e Entry) values(m Metric) []float64 {
	var values []float64
	for _, s := range e.Samples {
		if v, ok := s.Metrics[m]; ok {
			values = append(values, v)
		}
	}
	return values
}

func (e Entry) median(m Metric) float64 { return Median(e.values(m)) }

// spread is half the range, as a share of the median.
func (e Entry) spread(m Metric) string {
	values := e.values(m)
	if len(values) < 2 {
		return ""
	}
	return fmt.Sprintf("±%.0f%%", 50*(slices.Max(values)-slices.Min(values))/Median(values))
}

// Median is a contender's median, or NaN, which meets no target, if it has none.
func (r Result) Median(contender string, m Metric) float64 { return r.entry(contender).median(m) }

// Spread shows half the range of a contender's runs, if it has several.
func (r Result) Spread(contender string, m Metric) string { return r.entry(contender).spread(m) }

// entry has no samples if the contender did not run.
func (r Result) entry(contender string) Entry {
	if i := slices.IndexFunc(r.Entries, func(e Entry) bool { return e.Contender == contender }); i >= 0 {
		return r.Entries[i]
	}
	return Entry{}
}

// Ratio is the first contender's median over another's.
func (r Result) Ratio(contender string, m Metric) float64 {
	return r.Over(r.Entries[0].Contender, contender, m)
}

// Over is one contender's median over another's. Of merged runs it is the median of that, since
// the machine's speed changes between them.
func (r Result) Over(ours, theirs string, m Metric) float64 {
	ratios, divisors := r.entry(ours).values(m), r.entry(theirs).values(m)
	if !r.merged || len(ratios) != len(divisors) {
		return Median(ratios) / Median(divisors)
	}
	for i := range ratios {
		ratios[i] /= divisors[i]
	}
	return Median(ratios)
}

func (r Result) timesLatency() bool {
	return slices.ContainsFunc(r.Entries, func(e Entry) bool { return len(e.values(P50)) > 0 })
}

// Show writes a value of the metric for people.
func (m Metric) Show(v float64) string {
	digits := func(v float64) string {
		switch {
		case v >= 99.95:
			return fmt.Sprintf("%.0f", v)
		case v >= 9.995:
			return fmt.Sprintf("%.1f", v)
		}
		return fmt.Sprintf("%.2f", v)
	}
	switch {
	case math.IsNaN(v):
		return "-"
	case m == Rate && v >= 999.5e3:
		return digits(v/1e6) + "M/s"
	case m == Rate && v >= 999.5:
		return digits(v/1e3) + "k/s"
	case m == Rate:
		return digits(v) + "/s"
	case m == CPU:
		return digits(v) + " ns"
	case m == Memory || m == PeakHeap || m == IdleHeap:
		return digits(v/1e6) + " MB"
	case m == P50 || m == P99 || m == P999:
		return digits(v/1e6) + " ms"
	case m == Allocs:
		return fmt.Sprintf("%.3f", v)
	}
	return fmt.Sprintf("%.0f", v)
}

// Table writes rates, latencies, notes and targets, with medians.
func (r Report) Table(w io.Writer) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "%s; %s\n", r.Broker, r.Machine)
	r.section(t, false, "rate\t\tfirst/this\tCPU/msg\tallocs/msg\tpeak RSS\tsockets", Rate, CPU, Allocs, Memory, Sockets)
	r.section(t, true, "p50\t\tfirst/this\tp99\tp99.9\trate\tCPU/msg", P50, P99, P999, Rate, CPU)
	var notes, targets []string
	for _, result := range r.Results {
		if result.Note != "" {
			notes = append(notes, result.Scenario+"\t"+result.Note)
		}
		for _, e := range result.Entries {
			if peak := e.median(PeakHeap); !math.IsNaN(peak) {
				notes = append(notes, fmt.Sprintf("%s\tlive heap: %s at its peak, %s when idle", result.Scenario, PeakHeap.Show(peak), IdleHeap.Show(e.median(IdleHeap))))
			}
			if e.Error != "" {
				notes = append(notes, fmt.Sprintf("%s\t%s failed: %s", result.Scenario, e.Contender, strings.Join(strings.Fields(e.Error), " ")))
			}
		}
		for _, o := range result.Targets {
			verdict := "MISSED"
			if o.Met {
				verdict = "met"
			}
			targets = append(targets, result.Scenario+"\t"+verdict+"\t"+o.Target+"\t"+o.Reached)
		}
	}
	for _, lines := range [][]string{notes, targets} {
		if len(lines) > 0 {
			fmt.Fprintf(t, "\n%s\n", strings.Join(lines, "\n"))
		}
	}
	return t.Flush()
}

func (r Report) section(w io.Writer, latency bool, header string, lead Metric, rest ...Metric) {
	header = "\nscenario\tclient\t" + header + "\n"
	for _, result := range r.Results {
		if result.timesLatency() != latency {
			continue
		}
		fmt.Fprint(w, header)
		header = ""
		for i, e := range result.Entries {
			name, ratio := result.Scenario, ""
			if i > 0 {
				name = ""
				if v := result.Ratio(e.Contender, lead); !math.IsNaN(v) {
					ratio = fmt.Sprintf("%.2fx", v)
				}
			}
			cells := []string{name, e.Contender, lead.Show(e.median(lead)), e.spread(lead), ratio}
			for _, m := range rest {
				cells = append(cells, m.Show(e.median(m)))
			}
			fmt.Fprintln(w, strings.Join(cells, "\t"))
		}
	}
}

// Benchstat writes every sample in Go's benchmark format. Compare contenders
// with benchstat -col /client.
func (r Report) Benchstat(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "machine: %s\nbroker: %s\nUnit %s better=higher\n", r.Machine, r.Broker, Rate)
	for _, result := range r.Results {
		for _, e := range result.Entries {
			for _, s := range e.Samples {
				fmt.Fprintf(&b, "Benchmark%s%s/client=%s %d", strings.ToUpper(result.Scenario[:1]), result.Scenario[1:], e.Contender, s.Messages)
				for _, m := range slices.Sorted(maps.Keys(s.Metrics)) {
					fmt.Fprintf(&b, " %.6g %s", s.Metrics[m], m)
				}
				b.WriteByte('\n')
			}
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}
