package main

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

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/brokertest"
)

const (
	soakReadings  = 240
	minReadings   = 8
	soakTolerance = 0.1
)

// With 6 partitions on 3 nodes, this retention keeps under 1.3 GB on disk.
var soakRetention = []string{"max-length-bytes", "50000000", "stream-max-segment-size-bytes", "10000000"}

// vitals are one look at the soaking process.
type vitals struct {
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

// soakReport is the form of soak.json.
type soakReport struct {
	Format   int           `json:"format"`
	Command  string        `json:"command"`
	Machine  string        `json:"machine"`
	Broker   string        `json:"broker"`
	Duration time.Duration `json:"duration_ns"`
	Faults   []string      `json:"faults"`
	Readings []vitals      `json:"readings"`
	Error    string        `json:"error,omitempty"`
}

func soakCommand() *cobra.Command {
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
	flags.StringSliceVar(&s.kinds, "kinds", nil, "kinds of fault (default "+faultNames()+")")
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
		s.kinds = linkFaults
	}
	faults, err := schedule(s.seed, int(s.duration/s.every), chaosPartitions, s.kinds)
	if len(s.urls) > 0 && slices.ContainsFunc(faults, func(f fault) bool { return !slices.Contains(linkFaults, f.name) }) {
		return errors.New("with --url no node is touched, so --kinds can have only cut and silence")
	}
	if err = errors.Join(err, makeOut(s.out)); err != nil {
		return err
	}
	r, err := s.run(ctx, faults, progress)
	if len(r.Readings) < minReadings {
		return errors.Join(err, errors.New("too few readings"))
	}
	if err != nil {
		r.Error = err.Error()
	}
	rows, drift := r.rows()
	t := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(t, "%v\n\n", r)
	for _, row := range rows {
		fmt.Fprintln(t, strings.Join(row, "\t"))
	}
	err = errors.Join(err, drift, t.Flush())
	if s.out != "" {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.out, "soak.svg"), r.chart(), 0o644), writeJSON(filepath.Join(s.out, "soak.json"), r))
	}
	return err
}

func (s *soak) run(ctx context.Context, faults []fault, progress io.Writer) (r soakReport, err error) {
	r = soakReport{
		Format: report.Format, Machine: machine(), Broker: "the broker at --url, behind proxies", Duration: s.duration,
		Command: fmt.Sprintf("go run ./benchmarks soak --seed %d --duration %v --every %v --rate %d", s.seed, s.duration, s.every, s.rate),
	}
	if len(s.kinds) > 0 {
		r.Command += " --kinds " + strings.Join(s.kinds, ",")
	}
	st := &stage{job: job{Role: "soak", Contender: nameWarren, Name: uniqueName(), URLs: s.urls, CAFile: s.caFile, Rate: s.rate, Duration: s.duration}}
	st.Log = logIn(s.out, "soak.log")
	defer func(ctx context.Context) { err = errors.Join(err, st.strike(ctx)) }(ctx)
	if len(s.urls) == 0 {
		fmt.Fprintln(progress, "starting 3 nodes")
		if st.broker, err = brokertest.Start(ctx, faultyCluster); err != nil {
			return r, err
		}
		st.cleanup(func(context.Context) error { return st.broker.Close() })
		st.URLs, r.Broker = st.broker.URLs(), "3 nodes of RabbitMQ "+st.broker.Version()
	}
	if err := st.createStream(ctx, chaosPartitions, soakRetention...); err != nil {
		return r, err
	}
	if st.broker == nil {
		r.Command += " --url URL"
		if err := st.interpose(ctx); err != nil {
			return r, err
		}
	}

	var out bytes.Buffer
	group, ctx := errgroup.WithContext(ctx)
	w, err := startWorker(ctx, st.job, &out)
	if err != nil {
		return r, err
	}
	group.Go(w.wait)
	group.Go(func() error {
		began := time.Now()
		for _, f := range faults {
			if time.Since(began)+s.every+f.about > s.duration {
				break
			}
			if err := sleep(ctx, s.every); err != nil {
				return err
			}
			leader, err := st.leaderOf(ctx, f.partition)
			if err != nil {
				return err
			}
			fmt.Fprintf(progress, "%v: %s %s\n", time.Since(began).Round(time.Second), f.name, leader.name)
			if err := f.inflict(ctx, leader); err != nil {
				return err
			}
			r.Faults = append(r.Faults, f.name)
		}
		return nil
	})
	err = group.Wait()
	for decoder := json.NewDecoder(&out); ; {
		var v vitals
		if decoder.Decode(&v) != nil {
			return r, err
		}
		r.Readings = append(r.Readings, v)
	}
}

func (r soakReport) String() string {
	last := r.Readings[len(r.Readings)-1]
	return fmt.Sprintf("%d messages handled in %.0f s, through %d faults, on %s; %s", last.Handled, last.Seconds, len(r.Faults), r.Broker, r.Machine)
}

func (r soakReport) series() []report.Series {
	series := []report.Series{{Name: "live heap", Metric: report.Memory}, {Name: "goroutines"}, {Name: "sockets"}}
	for _, v := range r.Readings {
		for i, value := range []float64{v.LiveHeap, v.Goroutines, v.Sockets} {
			series[i].Values = append(series[i].Values, value)
		}
	}
	return series
}

func (r soakReport) chart() []byte {
	return report.Lines("Warren under load and faults", r.Machine, r.Duration, r.series())
}

// rows gives each quarter's medians, and an error if the last has drifted from
// the second. Medians leave out the bulges during recoveries.
func (r soakReport) rows() (rows [][]string, err error) {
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
