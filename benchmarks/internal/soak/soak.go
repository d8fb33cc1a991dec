// Package soak watches a process's memory, goroutines and sockets under steady
// load and periodic faults.
package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
)

const (
	soakReadings = 240
	// MinReadings is the fewest that make a report.
	MinReadings   = 8
	soakTolerance = 0.1
	// spreadTries allows for the broker passing over a replica that is behind.
	spreadTries = 20
)

// With 6 partitions on 3 nodes, this retention keeps under 1.3 GB on disk.
var soakRetention = []string{"max-length-bytes", "50000000", "stream-max-segment-size-bytes", "10000000"}

// Vitals are one look at the soaking process.
type Vitals struct {
	Seconds    float64 `json:"seconds"`
	LiveHeap   float64 `json:"live_heap_bytes"`
	Goroutines float64 `json:"goroutines"`
	Sockets    float64 `json:"sockets"`
	Handled    int64   `json:"handled"`
}

// soak's fields are the flags.
type soak struct {
	duration, every time.Duration
	rate            int
	seed            uint64
	kinds, urls     []string
	caFile, out     string
}

// Report is the form of soak.json.
type Report struct {
	Format   int           `json:"format"`
	Command  string        `json:"command"`
	Machine  string        `json:"machine"`
	Broker   string        `json:"broker"`
	Duration time.Duration `json:"duration_ns"`
	Faults   []string      `json:"faults"`
	Readings []Vitals      `json:"readings"`
	Error    string        `json:"error,omitempty"`
}

// Command returns the soak command.
func Command() *cobra.Command {
	var s soak
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Watch Warren's memory, goroutines and sockets under steady load and periodic faults",
		Long: `Watch Warren's memory, goroutines and sockets under steady load and periodic faults.
It fails if a median of the last quarter is more than 10% from that of the second, or a message is skipped.`,
		Example: "  go run ./benchmarks soak --out results",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return s.main(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&s.duration, "duration", 20*time.Minute, "length of the soak")
	flags.DurationVar(&s.every, "every", 45*time.Second, "calm between faults")
	flags.IntVar(&s.rate, "rate", 10_000, "messages a second")
	flags.Uint64Var(&s.seed, "seed", 1, "decides the faults")
	flags.StringSliceVar(&s.kinds, "kinds", nil, "kinds of fault (default "+fault.Names()+")")
	flags.StringSliceVar(&s.urls, "url", nil, "use this cluster, and start none; the faults are then cut and silence, in local proxies")
	flags.StringVar(&s.caFile, "tls-ca", "", "with a TLS --url: PEM file of the authorities to trust")
	flags.StringVar(&s.out, "out", "", "directory for soak.json, soak.svg and soak.log")
	return cmd
}

func (s *soak) main(ctx context.Context, stdout, progress io.Writer) error {
	if s.duration < 5*time.Second || s.every < time.Second || s.rate < 1 {
		return errors.New("--duration must be at least 5s, --every at least 1s, and --rate above zero")
	}
	if len(s.urls) > 0 && len(s.kinds) == 0 {
		s.kinds = fault.LinkKinds
	}
	faults, err := fault.Schedule(s.seed, int(s.duration/s.every), fault.Partitions, s.kinds)
	if len(s.urls) > 0 && slices.ContainsFunc(faults, func(f fault.Fault) bool { return !slices.Contains(fault.LinkKinds, f.Name) }) {
		return errors.New("with --url no node is touched, so --kinds can have only cut and silence")
	}
	if err = errors.Join(err, rig.MakeOut(s.out)); err != nil {
		return err
	}
	r, err := s.run(ctx, faults, progress)
	if len(r.Readings) < MinReadings {
		return errors.Join(err, errors.New("too few readings"))
	}
	if err != nil {
		r.Error = err.Error()
	}
	rows, drift := r.Rows()
	t := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "%v\n\n", r)
	for _, row := range rows {
		fmt.Fprintln(t, strings.Join(row, "\t"))
	}
	err = errors.Join(err, drift, t.Flush())
	if s.out != "" {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.out, "soak.svg"), r.Chart(), 0o644), rig.WriteJSON(filepath.Join(s.out, "soak.json"), r))
	}
	return err
}

func (s *soak) run(ctx context.Context, faults []fault.Fault, progress io.Writer) (r Report, err error) {
	r = Report{
		Format: report.Format, Machine: rig.Machine(), Broker: "the broker at --url, behind proxies", Duration: s.duration,
		Command: fmt.Sprintf("go run ./benchmarks soak --seed %d --duration %v --every %v --rate %d", s.seed, s.duration, s.every, s.rate),
	}
	if len(s.kinds) > 0 {
		r.Command += " --kinds " + strings.Join(s.kinds, ",")
	}
	st := &rig.Stage{Job: rig.Job{Role: "soak", Contender: rig.NameWarren, Name: rig.UniqueName(), URLs: s.urls, CAFile: s.caFile, Rate: s.rate, Duration: s.duration}}
	st.Log = rig.LogIn(s.out, "soak.log")
	defer func(ctx context.Context) { err = errors.Join(err, st.Strike(ctx)) }(ctx)
	if len(s.urls) == 0 {
		fmt.Fprintln(progress, "starting 3 nodes")
		st.Broker, err = brokertest.Start(ctx, fault.Cluster)
		if err != nil {
			return r, err
		}
		st.Cleanup(func(context.Context) error { return st.Broker.Close() })
		st.URLs, r.Broker = st.Broker.URLs(), "3 nodes of RabbitMQ "+st.Broker.Version()
	}
	if err := st.CreateStream(ctx, fault.Partitions, soakRetention...); err != nil {
		return r, err
	}
	if st.Broker == nil {
		r.Command += " --url URL"
		if err := fault.Interpose(ctx, st); err != nil {
			return r, err
		}
	}

	var out bytes.Buffer
	group, ctx := errgroup.WithContext(ctx)
	w, err := rig.StartWorker(ctx, st.Job, &out)
	if err != nil {
		return r, err
	}
	group.Go(w.Wait)
	group.Go(func() error {
		began := time.Now()
		for _, f := range faults {
			if len(r.Faults) > 0 && time.Since(began)+s.every+f.About > s.duration {
				break
			}
			if err := rig.Sleep(ctx, s.every); err != nil {
				return err
			}
			leader, err := fault.LeaderOf(ctx, st, f.Partition)
			if err != nil {
				return err
			}
			fmt.Fprintf(progress, "%v: %s %s\n", time.Since(began).Round(time.Second), f.Name, leader.Name)
			if err := f.Inflict(ctx, leader); err != nil {
				return err
			}
			r.Faults = append(r.Faults, f.Name)
			if err := spreadLeaders(ctx, st); err != nil {
				return err
			}
		}
		return nil
	})
	err = group.Wait()
	for decoder := json.NewDecoder(&out); ; {
		var v Vitals
		if decoder.Decode(&v) != nil {
			return r, err
		}
		r.Readings = append(r.Readings, v)
	}
}

// spreadLeaders has each node lead a partition again, if the cluster is the soak's own. A client has
// connections for each node that leads, so readings compare only if as many nodes do.
func spreadLeaders(ctx context.Context, st *rig.Stage) error {
	if st.Broker == nil {
		return nil
	}
	for range spreadTries {
		leading := map[string]bool{}
		for partition := range fault.Partitions {
			leader, err := fault.LeaderOf(ctx, st, partition)
			if err != nil {
				return err
			}
			leading[leader.Name] = true
		}
		if len(leading) == len(st.Broker.Nodes()) {
			return nil
		}
		if _, err := st.Broker.Node(0).Ctl(ctx, "rabbitmq-queues", "rebalance", "stream"); err != nil {
			return err
		}
	}
	return fmt.Errorf("some node leads no partition after %d rebalances", spreadTries)
}

func (r Report) String() string {
	last := r.Readings[len(r.Readings)-1]
	return fmt.Sprintf("%d messages handled in %.0f s, through %d faults, on %s; %s", last.Handled, last.Seconds, len(r.Faults), r.Broker, r.Machine)
}

func (r Report) series() []report.Series {
	series := []report.Series{{Name: "live heap", Metric: report.Memory}, {Name: "goroutines"}, {Name: "sockets"}}
	for _, v := range r.Readings {
		for i, value := range []float64{v.LiveHeap, v.Goroutines, v.Sockets} {
			series[i].Values = append(series[i].Values, value)
		}
	}
	return series
}

// Chart draws the readings as SVG.
func (r Report) Chart() []byte {
	return report.Lines("Warren under load and faults", r.Machine, r.Duration, r.series())
}

// Rows gives each quarter's medians, and an error if the last has drifted from
// the second. Medians leave out the bulges during recoveries.
func (r Report) Rows() (rows [][]string, err error) {
	rows = [][]string{{"median of quarter", "1", "2", "3", "4", "4 against 2"}}
	for _, s := range r.series() {
		var quarters [4]float64
		row := []string{s.Name}
		for q := range quarters {
			quarters[q] = report.Median(s.Values[q*len(s.Values)/4 : (q+1)*len(s.Values)/4])
			row = append(row, s.Metric.Show(quarters[q]))
		}
		drift := (quarters[3] - quarters[1]) / max(quarters[1], 1)
		rows = append(rows, append(row, fmt.Sprintf("%+.1f%%", 100*drift)))
		if math.Abs(drift) > soakTolerance {
			err = errors.Join(err, fmt.Errorf("%s: changed by more than 10%%", s.Name))
		}
	}
	return rows, err
}
