// Package figures turns saved results into the figures of the docs.
package figures

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/throughput"
)

// The page's text between these is replaced.
const (
	figuresBegin = "<!-- Written by: go run ./benchmarks report -->\n"
	figuresEnd   = "<!-- End of the written part -->\n"
)

// minRuns is how many whole runs a figure is the median of, at least.
const minRuns = 3

// figures are saved runs, and the text that is made of them.
type figures struct {
	files  []fs.FileInfo // of the runs, so that one named twice counts once
	runs   []report.Report
	median report.Report
	text   strings.Builder
}

// Command returns the report command.
func Command() *cobra.Command {
	var page, readme string
	cmd := &cobra.Command{
		Use:   "report DIR...",
		Short: "Write the medians of several whole runs into docs/performance.md and the README",
		Long: `Take each results.json under the directories as one whole run, and write their medians into a page, its chart and the README.
It prints them too, with the targets. Each scenario needs three runs or more.`,
		Example: "  go run ./benchmarks report results",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, dirs []string) (err error) {
			var f figures
			for _, dir := range dirs {
				if err := filepath.WalkDir(dir, f.load); err != nil {
					return err
				}
			}
			if f.median, err = medianOf(f.runs); err != nil {
				return err
			}
			if flags := cmd.Flags(); flags.Changed("page") && !flags.Changed("readme") {
				readme = ""
			}
			return errors.Join(f.median.Table(cmd.OutOrStdout()), f.publish(page, readme))
		},
	}
	cmd.Flags().StringVar(&page, "page", filepath.Join("docs", "performance.md"), "the page to rewrite")
	cmd.Flags().StringVar(&readme, "readme", "README.md", "the README to rewrite; none by default if --page is given")
	return cmd
}

func (f *figures) load(path string, _ fs.DirEntry, err error) error {
	if err != nil || filepath.Base(path) != "results.json" {
		return err
	}
	file, err := os.Stat(path)
	if err != nil || slices.ContainsFunc(f.files, func(seen fs.FileInfo) bool { return os.SameFile(seen, file) }) {
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var r report.Report
	if err := json.Unmarshal(data, &r); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if r.Format != report.Format {
		return fmt.Errorf("%s has format %d, not %d: run it again", path, r.Format, report.Format)
	}
	f.files, f.runs = append(f.files, file), append(f.runs, r)
	return nil
}

// medianOf gives a report in which each whole run is one sample.
func medianOf(runs []report.Report) (report.Report, error) {
	if len(runs) == 0 {
		return report.Report{}, errors.New("found no results.json; --out saves one")
	}
	all := runs[0]
	all.Results = nil
	for _, s := range throughput.Scenarios {
		var same []report.Result
		for _, run := range runs {
			if r, ok := run.Result(s.Name); ok {
				same = append(same, r)
			}
		}
		if len(same) == 0 {
			continue
		}
		if len(same) < minRuns {
			return all, fmt.Errorf("%s is in %d of the runs, and a figure is the median of at least %d: run it again, with another --out", s.Name, len(same), minRuns)
		}
		merged := report.Merge(same)
		merged.Targets = throughput.Judge(merged)
		all.Results = append(all.Results, merged)
	}
	return all, nil
}

func (f *figures) publish(page, readme string) error {
	if err := f.rewrite(page, f.writeSummary); err != nil {
		return err
	}
	charts := filepath.Join(filepath.Dir(page), "charts")
	chart := report.Bars("100-byte messages on 3 partitions", f.median.Broker+"; "+f.median.Machine, f.results(throughput.HeadlinePublish, "publish/sub-entries=none", "consume/size=100"))
	err := errors.Join(os.MkdirAll(charts, 0o755), os.WriteFile(filepath.Join(charts, "headline.svg"), chart, 0o644))
	if readme != "" {
		err = errors.Join(err, f.rewrite(readme, f.writeHeadline))
	}
	return err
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
	f.text.Reset()
	write()
	return os.WriteFile(file, []byte(before+figuresBegin+"\n"+f.text.String()+figuresEnd+after), 0o644)
}

func (f *figures) printf(format string, args ...any) { fmt.Fprintf(&f.text, format, args...) }

// tables writes those that have more than their first row, which is the header.
func (f *figures) tables(tables ...[][]string) {
	for _, rows := range tables {
		if len(rows) < 2 {
			continue
		}
		for i, row := range rows {
			if f.printf("| %s |\n", strings.Join(row, " | ")); i == 0 {
				f.printf("|%s\n", strings.Repeat(" --- |", len(row)))
			}
		}
		f.printf("\n")
	}
}

// results has those of the scenarios that were run.
func (f *figures) results(scenarios ...string) (results []report.Result) {
	for _, name := range scenarios {
		if r, ok := f.median.Result(name); ok {
			results = append(results, r)
		}
	}
	return results
}
