package chaos

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
)

const (
	resumeGoal = 500 * time.Millisecond
	// ResumeLegend explains the times in the table.
	ResumeLegend = "A time to resume is from the probe's first confirm: the median, the worst, and how many were within 0.5 s.\n" +
		"The longest pauses are in publishing and in handling, on a partition where the probe was getting confirms."
)

func (r Report) String() string {
	var kinds []string
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(r.Faults))) {
		others := slices.DeleteFunc(slices.Clone(r.Faults), func(k string) bool { return k == kind })
		kinds = append(kinds, fmt.Sprintf("%d %s", len(r.Faults)-len(others), kind))
	}
	return fmt.Sprintf("%d faults (%s) on 3 nodes of %s; %s", len(r.Faults), strings.Join(kinds, ", "), r.Broker, r.Machine)
}

func (r Report) table(w io.Writer) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "%v\n\n", r)
	for _, row := range r.Rows() {
		fmt.Fprintln(t, strings.Join(row, "\t"))
	}
	fmt.Fprintf(t, "\n%s\n", ResumeLegend)
	for _, o := range r.Clients {
		for _, exit := range slices.Concat(o.Exits, o.Findings) {
			first, _, _ := strings.Cut(exit, "\n")
			fmt.Fprintf(t, "%s %s\n", o.Client, first)
		}
	}
	if len(r.Routes) > 0 {
		fmt.Fprintln(t)
		for _, row := range r.RouteRows() {
			fmt.Fprintln(t, strings.Join(row, "\t"))
		}
	}
	return t.Flush()
}

// RouteRows is the table of the routes.
func (r Report) RouteRows() [][]string {
	rows := [][]string{{"route", "sent", "crashes", "lost", "repeated", "out of key order", "failures"}}
	for _, o := range r.Routes {
		counts := fmt.Sprint(o.Sent, o.Crashes, o.Lost, o.Repeated, o.OutOfOrder, len(o.Failures))
		rows = append(rows, append([]string{o.Route}, strings.Fields(counts)...))
	}
	return rows
}

// Rows is the table of the clients.
func (r Report) Rows() (rows [][]string) {
	row := func(name string, cell func(Outcome) string) {
		cells := []string{name}
		for _, o := range r.Clients {
			cells = append(cells, cell(o))
		}
		rows = append(rows, cells)
	}
	count := func(name string, n func(Outcome) int) {
		row(name, func(o Outcome) string { return fmt.Sprint(n(o)) })
	}
	row("", func(o Outcome) string { return o.Client })
	count("sent", func(o Outcome) int { return o.Sent })
	count("stored", func(o Outcome) int { return o.Stored })
	count("lost", func(o Outcome) int { return o.Lost })
	count("lost after a confirm", func(o Outcome) int { return o.LostConfirmed })
	count("reported as failed", func(o Outcome) int { return o.Failed })
	count("stored twice", func(o Outcome) int { return o.StoredTwice })
	count("never sent", func(o Outcome) int { return o.Foreign })
	count("outputs of several runs", func(o Outcome) int { return o.Mixed })
	count("wrong results of state", func(o Outcome) int { return o.Wrong })
	count("out of order", func(o Outcome) int { return o.OutOfOrder })
	count("stored, never handled", func(o Outcome) int { return o.Skipped })
	count("handled twice", func(o Outcome) int { return o.HandledTwice })
	count("handled again, as allowed", func(o Outcome) int { return o.Excused })
	count("overlapping owners", func(o Outcome) int { return o.Overlaps })
	count("partitions left without an owner", func(o Outcome) int { return o.Ownerless })
	count("processes that failed", func(o Outcome) int { return len(o.Exits) })
	for _, side := range []struct {
		name  string
		delay func(ledger.Resume) time.Duration
	}{
		{"publishing", func(r ledger.Resume) time.Duration { return r.Publishing }},
		{"handling", func(r ledger.Resume) time.Duration { return r.Handling }},
	} {
		for _, kind := range slices.Compact(slices.Sorted(slices.Values(r.Faults))) {
			row(side.name+" resumes: "+kind, func(o Outcome) string {
				var delays []time.Duration
				for _, resume := range o.Resumes {
					if resume.Fault == kind {
						delays = append(delays, side.delay(resume))
					}
				}
				return summarize(delays)
			})
		}
	}
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(r.Faults))) {
		row("longest pauses: "+kind, func(o Outcome) string {
			var publishing, handling time.Duration
			for _, p := range o.Pauses {
				if p.Fault == kind {
					publishing, handling = max(publishing, p.Publishing), max(handling, p.Handling)
				}
			}
			return fmt.Sprintf("%.2f s, %.2f s", publishing.Seconds(), handling.Seconds())
		})
		row("group's pause beyond a reader's: "+kind, func(o Outcome) string {
			if o.Client != rig.NameWarren {
				return "-"
			}
			return fmt.Sprintf("%.2f s", o.beyondReader(kind).Seconds())
		})
	}
	return rows
}

func (o Outcome) beyondReader(kind string) (longest time.Duration) {
	for _, p := range o.Pauses {
		if p.Fault == kind {
			longest = max(longest, p.BeyondReader)
		}
	}
	return longest
}

func summarize(delays []time.Duration) string {
	if len(delays) == 0 {
		return "-"
	}
	show := func(d time.Duration) string {
		if d == ledger.Never {
			return "never"
		}
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	slices.Sort(delays)
	prompt, _ := slices.BinarySearch(delays, resumeGoal+1)
	return fmt.Sprintf("%s, %s, %d of %d", show(delays[len(delays)/2]), show(delays[len(delays)-1]), prompt, len(delays))
}
