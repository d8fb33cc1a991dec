// Package figures turns saved results into the tables and charts of a page.
package figures

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren/warren/benchmarks/internal/chaos"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/soak"
	"github.com/warren/warren/benchmarks/internal/throughput"
)

// The page's text between these is replaced.
const (
	figuresBegin = "<!-- Written by: go run ./benchmarks report -->\n"
	figuresEnd   = "<!-- End of the written part -->\n"
)

// sections orders the full tables, and must name every suite that is not picked from others.
var sections = []section{
	{"Message size", []string{"size"}},
	{"Partitions", []string{"partitions"}},
	{"Sending goroutines", []string{"senders", "send-wait"}},
	{"Sub-entries and compression", []string{"compression"}},
	{"Groups, and keys in parallel", []string{"groups", "keys"}},
	{"A service's work", []string{"service"}},
	{"A pipeline", []string{"pipeline"}},
	{"Latency", []string{"latency"}},
	{"TLS, a slow link and three nodes", []string{"tls", "rtt", "cluster"}},
	{"Memory", []string{"memory"}},
	{"The command line", []string{"cli"}},
	{"Queues", []string{"queues"}},
	{"Shovels", []string{"shovel"}},
}

type section struct {
	title  string
	suites []string
}

// figures are saved runs, and the page and charts that are made of them.
type figures struct {
	reports []report.Report // oldest first
	chaos   []chaos.Report
	soaks   []soak.Report

	text   strings.Builder
	charts map[string][]byte
}

// Command returns the report command.
func Command() *cobra.Command {
	var page, readme, tables string
	cmd := &cobra.Command{
		Use:   "report DIR...",
		Short: "Turn saved results into the tables and charts of docs/performance.md",
		Long: `Turn each results.json under the directories into the figures of a page and of the README, and into
charts in the folder "charts" beside the page. --tables writes every figure, with those of each chaos.json
and soak.json, to a file of its own. Where a scenario was run twice, the newer run counts.`,
		Example: "  go run ./benchmarks report results",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, dirs []string) error {
			var f figures
			for _, dir := range dirs {
				if err := filepath.WalkDir(dir, f.load); err != nil {
					return err
				}
			}
			if len(f.reports)+len(f.chaos)+len(f.soaks) == 0 {
				return errors.New("found no results.json, chaos.json or soak.json; --out saves them")
			}
			slices.SortStableFunc(f.reports, func(a, b report.Report) int { return a.Started.Compare(b.Started) })
			if flags := cmd.Flags(); flags.Changed("page") && !flags.Changed("readme") {
				readme = ""
			}
			return f.publish(page, readme, tables)
		},
	}
	cmd.Flags().StringVar(&page, "page", filepath.Join("docs", "performance.md"), "the page to rewrite")
	cmd.Flags().StringVar(&readme, "readme", "README.md", "the README to rewrite; none by default if --page is given")
	cmd.Flags().StringVar(&tables, "tables", "", "a file for the full tables")
	return cmd
}

func (f *figures) load(path string, _ fs.DirEntry, err error) error {
	switch name := filepath.Base(path); {
	case err != nil:
		return err
	case name == "results.json":
		return loadInto(&f.reports, path, func(r report.Report) bool {
			return !slices.ContainsFunc(r.Results, func(r report.Result) bool { return len(r.Entries) == 0 })
		})
	case name == "chaos.json":
		return loadInto(&f.chaos, path, func(r chaos.Report) bool { return len(r.Clients) > 0 })
	case name == "soak.json":
		return loadInto(&f.soaks, path, func(r soak.Report) bool { return len(r.Readings) >= soak.MinReadings })
	}
	return nil
}

func loadInto[T any](all *[]T, path string, whole func(T) bool) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var (
		head  struct{ Format int }
		value T
	)
	if err := json.Unmarshal(data, &head); err == nil && head.Format != report.Format {
		return fmt.Errorf("%s has format %d, not %d: run it again", path, head.Format, report.Format)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if !whole(value) {
		return fmt.Errorf("%s lacks its measurements: run it again", path)
	}
	*all = append(*all, value)
	return nil
}

func (f *figures) publish(page, readme, tables string) error {
	var err error
	if len(f.reports) > 0 {
		err = f.rewrite(page, f.writeSummary)
	}
	if readme != "" && len(f.results(throughput.HeadlinePublish)) > 0 {
		err = errors.Join(err, f.rewrite(readme, f.writeHeadline))
	}
	if tables != "" {
		text, chartsErr := f.render(tables, func() {
			f.writeComparisons()
			f.writeFaults()
		})
		err = errors.Join(err, chartsErr, os.WriteFile(tables, []byte(text), 0o644))
	}
	return err
}

// render returns the text that write makes for a file, and saves its charts beside that.
func (f *figures) render(file string, write func()) (text string, err error) {
	f.text.Reset()
	f.charts = map[string][]byte{}
	write()
	dir := filepath.Join(filepath.Dir(file), "charts")
	for name, chart := range f.charts {
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name+".svg"), chart, 0o644))
	}
	return f.text.String(), err
}

// rewrite replaces the written part of a file.
func (f *figures) rewrite(file string, write func()) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(data), "\r\n", "\n"), figuresBegin)
	_, after, found := strings.Cut(rest, figuresEnd)
	if !found {
		return fmt.Errorf("%s must have the lines %q and %q", file, figuresBegin, figuresEnd)
	}
	text, err := f.render(file, write)
	return errors.Join(err, os.WriteFile(file, []byte(before+figuresBegin+"\n"+text+figuresEnd+after), 0o644))
}

func (f *figures) printf(format string, args ...any) { fmt.Fprintf(&f.text, format, args...) }

func (f *figures) tables(tables ...[][]string) {
	for _, rows := range tables {
		f.text.WriteString(report.Markdown(rows))
	}
}

// results returns the newest of each of the named scenarios that has one.
func (f *figures) results(names ...string) (results []report.Result) {
	for _, name := range names {
		chosen, _ := throughput.Select([]string{name})
		// Publishing rows go together, as do consuming ones, each by its number.
		slices.SortStableFunc(chosen, func(a, b *throughput.Scenario) int { return compareNames(a.Name, b.Name) })
		for _, s := range chosen {
			for _, r := range slices.Backward(f.reports) {
				if i := slices.IndexFunc(r.Results, func(r report.Result) bool { return r.Scenario == s.Name }); i >= 0 {
					results = append(results, r.Results[i])
					break
				}
			}
		}
	}
	return results
}

func compareNames(a, b string) int {
	rank := func(name string) (work int, variant string, n int) {
		variant, value, _ := strings.Cut(name, "=")
		n, _ = strconv.Atoi(value)
		if first, _, _ := strings.Cut(name, "/"); first == "publish" || first == "consume" {
			return slices.Index([]string{"publish", "consume"}, first), variant, n
		}
		return 2, "", 0
	}
	workA, variantA, nA := rank(a)
	workB, variantB, nB := rank(b)
	return cmp.Or(cmp.Compare(workA, workB), cmp.Compare(variantA, variantB), cmp.Compare(nA, nB))
}

func (f *figures) chart(name, title string, results []report.Result) {
	newest := f.reports[len(f.reports)-1]
	f.charts[name] = report.Bars(title, newest.Broker+"; "+newest.Machine, results)
}

func (f *figures) writeComparisons() {
	if len(f.reports) == 0 {
		return
	}
	if headline := f.results("headline"); len(headline) > 0 {
		f.chart("headline", "100-byte messages on 3 partitions", headline)
		f.printf("![Rates and latency of each contender](charts/headline.svg)\n\n")
	}
	targets, all := f.results("targets"), f.results("all")
	f.tables(report.LongRows(targets))
	for _, s := range sections {
		results := f.results(s.suites...)
		if len(results) == 0 {
			continue
		}
		f.printf("### %s\n\n", s.title)
		f.tables(report.WideRows(results), report.LatencyRows(results))
		if s.suites[0] != "memory" { // its rates mean nothing
			f.chart(s.suites[0], s.title, results)
			f.printf("[Chart](charts/%s.svg)\n\n", s.suites[0])
		}
	}
	f.printf("### Targets\n\n")
	f.tables(report.TargetRows(all))
	f.printf("### How these were taken\n\n")
	runs := [][]string{{"command", "broker and machine"}}
	for _, r := range f.reports {
		runs = append(runs, []string{"`" + r.Command + "`", r.Broker + "; " + r.Machine})
	}
	f.tables(runs, report.NoteRows(all))
}

func (f *figures) writeFaults() {
	if len(f.chaos) > 0 {
		f.printf("### Under faults\n\n%s\n\n", chaos.ResumeLegend)
	}
	for _, r := range f.chaos {
		f.printf("`%s`: %v.\n\n", r.Command, r)
		f.tables(r.Rows())
		if len(r.Routes) > 0 {
			f.tables(r.RouteRows())
		}
	}
	if len(f.soaks) > 0 {
		f.printf("### Over time\n\n")
	}
	for i, r := range f.soaks {
		f.printf("`%s`: %v.\n\n", r.Command, r)
		if r.Error != "" {
			f.printf("**It failed:** %.300s\n\n", strings.Join(strings.Fields(r.Error), " "))
		}
		rows, _ := r.Rows() // the last column shows any drift
		f.tables(rows)
		name := "soak"
		if i > 0 {
			name += strconv.Itoa(i + 1)
		}
		f.charts[name] = r.Chart()
		f.printf("![Live heap, goroutines and sockets over time](charts/%s.svg)\n\n", name)
	}
}
