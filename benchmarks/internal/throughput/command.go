package throughput

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/benchmarks/internal/rig"
)

// targetsDuration keeps the many rows of the targets to a few minutes.
const targetsDuration = 700 * time.Millisecond

// Command returns the command that runs scenarios.
func Command() *cobra.Command {
	var (
		h     harness
		smoke bool
	)
	cmd := &cobra.Command{
		Use:   "benchmarks [SUITE | SCENARIO | all]...",
		Short: "Compare Warren with the official client and with a client that does no work",
		Example: `  go run ./benchmarks                      # the headline table
  go run ./benchmarks size --out results   # a suite, with JSON, benchstat's format and charts
  go run ./benchmarks targets --rows 'consume/size=*' --runs 2
  go run ./benchmarks publish/size=100 --clients warren --profile --out results`,
		Args:              cobra.ArbitraryArgs,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, names []string) error {
			brief := slices.Contains(names, targetsSuite) || slices.Contains(names, PageSuite)
			if brief && !cmd.Flags().Changed("duration") {
				h.duration = targetsDuration
			}
			if smoke {
				h.runs, h.duration, h.scale = 1, 200*time.Millisecond, 0.02
			}
			if len(names) == 0 {
				names = []string{"headline"}
			}
			return h.main(cmd, names)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&h.urls, "url", nil, "use this cluster, in which only new streams are touched, and start no broker")
	flags.StringVar(&h.caFile, "tls-ca", "", "with a TLS --url: PEM file of the authorities to trust")
	flags.IntVar(&h.runs, "runs", 5, "runs of each contender")
	flags.DurationVar(&h.duration, "duration", 1500*time.Millisecond, "length of a run; "+targetsDuration.String()+" with targets or page")
	flags.Float64Var(&h.scale, "scale", 1, "multiplies the fixed amounts: stored messages, and the length of stalls")
	flags.StringSliceVar(&h.clients, "clients", nil, "run only these contenders, such as warren,peer,ceiling")
	flags.StringSliceVar(&h.rows, "rows", nil, "run only those of the scenarios that match one of these patterns, such as 'consume/*,service/*'")
	flags.StringVar(&h.out, "out", "", "directory for results.txt, results.json, results.bench and SVG charts")
	flags.BoolVar(&h.profile, "profile", false, "write CPU and heap profiles of each contender's last run to --out")
	flags.BoolVar(&smoke, "smoke", false, "one tiny run of each, to check that all works; the figures mean nothing")
	cmd.AddCommand(listCommand())
	return cmd
}

func (h *harness) main(cmd *cobra.Command, names []string) error {
	chosen, err := Select(names)
	if err == nil && len(h.rows) > 0 {
		chosen, err = matching(chosen, h.rows)
	}
	switch {
	case err != nil:
		return err
	case h.runs < 1 || h.duration <= 0 || !(h.scale > 0):
		return errors.New("--runs, --duration and --scale must be above zero")
	case h.profile && h.out == "":
		return errors.New("--profile needs --out")
	}
	if err := rig.MakeOut(h.out); err != nil {
		return err
	}
	h.progress = cmd.ErrOrStderr()
	r, err := h.run(cmd.Context(), chosen)
	if len(r.Results) == 0 {
		if err == nil {
			err = errors.New("every scenario was left out")
		}
		return err
	}
	r.Command = fmt.Sprintf("go run ./benchmarks %s --runs %d --duration %v --scale %v", strings.Join(names, " "), h.runs, h.duration, h.scale)
	if len(h.rows) > 0 {
		r.Command += " --rows '" + strings.Join(h.rows, ",") + "'"
	}
	if len(h.clients) > 0 {
		r.Command += " --clients " + strings.Join(h.clients, ",")
	}
	err = errors.Join(err, r.Table(cmd.OutOrStdout()))
	if h.out != "" {
		err = errors.Join(err, save(h.out, r))
	}
	for _, result := range r.Results {
		for _, e := range result.Entries {
			if e.Error != "" {
				err = errors.Join(err, fmt.Errorf("%s: %s failed", result.Scenario, e.Contender))
			}
		}
	}
	return err
}

// matching keeps the scenarios whose names match one of the shell patterns.
func matching(all []*Scenario, patterns []string) ([]*Scenario, error) {
	kept := map[*Scenario]bool{}
	for _, pattern := range patterns {
		found := false
		for _, s := range all {
			if ok, _ := path.Match(pattern, s.Name); ok { // A malformed pattern matches none.
				kept[s], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("--rows %q matches none of the scenarios; the list command shows them", pattern)
		}
	}
	return slices.DeleteFunc(all, func(s *Scenario) bool { return !kept[s] }), nil
}

func listCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the suites and their scenarios", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			suites := map[string][]string{}
			for _, s := range Scenarios {
				for _, suite := range s.Suites {
					suites[suite] = append(suites[suite], s.Name)
				}
			}
			for _, suite := range slices.Sorted(maps.Keys(suites)) {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\n  %s\n", suite, strings.Join(suites[suite], "\n  "))
			}
		},
	}
}
