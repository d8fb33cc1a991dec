package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Markdown writes rows as a table whose first row is the header, or nothing if
// that is the only row.
func Markdown(rows [][]string) string {
	if len(rows) < 2 {
		return ""
	}
	var b strings.Builder
	for _, row := range slices.Insert(slices.Clone(rows), 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		for _, cell := range row {
			b.WriteString("| " + strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`) + " ")
		}
		b.WriteString("|\n")
	}
	return b.String() + "\n"
}

func (e Entry) show(m Metric) string {
	if e.Error != "" {
		return "failed"
	}
	return m.Show(e.median(m))
}

func (r Result) rateCell(e Entry) string {
	cell := e.show(Rate) + " " + e.spread(Rate)
	if ratio := r.Ratio(e.Contender, Rate); e.Contender != r.Entries[0].Contender && !math.IsNaN(ratio) {
		cell += fmt.Sprintf(" (%.2fx)", ratio)
	}
	return cell
}

var costs = []Metric{CPU, Allocs, Memory, Sockets}

func (e Entry) costCells() (cells []string) {
	for _, m := range costs {
		cells = append(cells, e.show(m))
	}
	return cells
}

var costHeader = []string{"CPU/msg", "allocs/msg", "peak RSS", "sockets"}

// LongRows has a row for each contender of the results that measure a rate.
func LongRows(results []Result) [][]string {
	rows := [][]string{append([]string{"scenario", "client", "rate"}, costHeader...)}
	for _, r := range results {
		if r.timesLatency() {
			continue
		}
		name := r.Scenario
		for _, e := range r.Entries {
			rows, name = append(rows, append([]string{name, e.Contender, r.rateCell(e)}, e.costCells()...)), ""
		}
	}
	return rows
}

// WideRows has a row for each result that measures a rate, with the first
// contender's costs.
func WideRows(results []Result) [][]string {
	return wide(results, false, costHeader, Result.rateCell)
}

// LatencyRows has a row for each result that measures latency.
func LatencyRows(results []Result) [][]string {
	return wide(results, true, nil, func(_ Result, e Entry) string {
		return fmt.Sprintf("%s %s, %s, %s", e.show(P50), e.spread(P50), e.show(P99), e.show(P999))
	})
}

// wide has a column for each contender.
func wide(results []Result, latency bool, costs []string, cell func(Result, Entry) string) [][]string {
	results = slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return r.timesLatency() != latency })
	var contenders []string
	for _, r := range results {
		at := 0
		for _, e := range r.Entries {
			if !slices.Contains(contenders, e.Contender) {
				contenders = slices.Insert(contenders, at, e.Contender)
			}
			at = slices.Index(contenders, e.Contender) + 1
		}
	}
	rows := [][]string{slices.Concat([]string{"scenario"}, contenders, costs)}
	if latency {
		rows[0][0] = "p50, p99, p99.9"
	}
	for _, r := range results {
		row := append([]string{r.Scenario}, make([]string, len(contenders))...)
		for _, e := range r.Entries {
			row[1+slices.Index(contenders, e.Contender)] = strings.ReplaceAll(cell(r, e), " ,", ",")
		}
		if costs != nil {
			row = append(row, r.Entries[0].costCells()...)
		}
		rows = append(rows, row)
	}
	return rows
}

// TargetRows has a row for each target.
func TargetRows(results []Result) [][]string {
	rows := [][]string{{"scenario", "target", "result", "reached"}}
	for _, r := range results {
		for _, o := range r.Targets {
			verdict := "**missed**"
			if o.Met {
				verdict = "met"
			}
			rows = append(rows, []string{r.Scenario, o.Target, verdict, o.Reached})
		}
	}
	return rows
}

// NoteRows has a row for each note and each failure.
func NoteRows(results []Result) [][]string {
	rows := [][]string{{"scenario", "note"}}
	for _, r := range results {
		if r.Note != "" {
			rows = append(rows, []string{r.Scenario, r.Note})
		}
		for _, e := range r.Entries {
			if e.Error != "" {
				rows = append(rows, []string{r.Scenario, fmt.Sprintf("%s failed: %.200s", e.Contender, e.Error)})
			}
		}
	}
	return rows
}
