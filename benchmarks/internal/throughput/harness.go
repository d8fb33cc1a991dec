// Package throughput compares the speed, latency and memory of contenders,
// scenario by scenario.
package throughput

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
)

// harness compares contenders. Its first fields are the flags.
type harness struct {
	urls          []string
	caFile        string
	runs          int
	duration      time.Duration
	scale         float64
	clients, rows []string
	out           string
	profile       bool

	progress io.Writer
	broker   *brokertest.Broker
	config   brokertest.Config // of broker
}

func (h *harness) run(ctx context.Context, chosen []*Scenario) (r report.Report, err error) {
	r = report.Report{Format: report.Format, Started: time.Now().UTC(), Machine: rig.Machine(), Broker: "the cluster at --url"}
	defer func() { err = errors.Join(err, h.closeBroker()) }()
	for i, s := range chosen {
		fmt.Fprintf(h.progress, "[%d/%d] %s ", i+1, len(chosen), s.Name)
		if why := h.unfit(s); why != "" {
			fmt.Fprintln(h.progress, "is left out:", why)
			continue
		}
		if err := h.startBroker(ctx, s.broker); err != nil {
			return r, err
		}
		if h.broker != nil {
			r.Broker = "RabbitMQ " + h.broker.Version() + " on loopback"
		}
		began := time.Now()
		result, err := h.compare(ctx, s)
		fmt.Fprintf(h.progress, " %.0f s\n", time.Since(began).Seconds())
		if err != nil {
			return r, fmt.Errorf("%s: %w", s.Name, err)
		}
		result.Targets = s.outcomes(result, r.Results)
		r.Results = append(r.Results, result)
	}
	return r, nil
}

func (h *harness) wants(c contender) bool {
	return len(h.clients) == 0 || slices.Contains(h.clients, c.name)
}

func (h *harness) unfit(s *Scenario) string {
	switch {
	case !slices.ContainsFunc(s.contenders, h.wants):
		return "it has none of --clients"
	case len(h.urls) == 0:
		return ""
	case !reflect.ValueOf(s.broker).IsZero():
		return "it needs a broker of its own, not --url"
	}
	return ""
}

func (h *harness) startBroker(ctx context.Context, config brokertest.Config) (err error) {
	if len(h.urls) > 0 || (h.broker != nil && reflect.DeepEqual(config, h.config)) {
		return nil
	}
	if err := h.closeBroker(); err != nil {
		return err
	}
	fmt.Fprint(h.progress, "(starting RabbitMQ) ")
	h.config = config
	h.broker, err = brokertest.Start(ctx, config)
	return err
}

func (h *harness) closeBroker() error {
	if h.broker == nil {
		return nil
	}
	defer func() { h.broker = nil }()
	return h.broker.Close()
}

// compare runs one scenario. A contender that fails is recorded and dropped.
func (h *harness) compare(ctx context.Context, s *Scenario) (result report.Result, err error) {
	whole := &rig.Stage{Broker: h.broker, Job: rig.Job{
		Scenario: s.Name, Name: rig.UniqueName(), Duration: h.duration, Scale: h.scale,
		URLs: h.urls, CAFile: h.caFile,
	}}
	if b := h.broker; b != nil {
		whole.URLs, whole.CAFile = b.URLs(), b.Certificates().CAFile
	}
	defer func() { err = errors.Join(err, whole.Strike(ctx)) }()
	if s.prepare != nil {
		if err := s.prepare(ctx, whole); err != nil {
			return result, err
		}
	}
	result = report.Result{Scenario: s.Name, Note: whole.Note}
	for _, c := range s.contenders {
		if h.wants(c) {
			result.Entries = append(result.Entries, report.Entry{Contender: c.name})
		}
	}
	runs := h.runs
	if s.runs > 0 {
		runs = s.runs
	}
	for run := range runs {
		for place := range result.Entries {
			// Each round starts with the next contender, so none is always first.
			e := &result.Entries[(run+place)%len(result.Entries)]
			if e.Error != "" {
				continue
			}
			one := &rig.Stage{Job: whole.Job, Broker: h.broker}
			one.Contender = e.Contender
			if h.profile && run == runs-1 {
				one.Profile = filepath.Join(h.out, strings.ReplaceAll(s.Name, "/", "_")+"."+e.Contender)
			}
			sample, err := runOnce(ctx, s, one)
			if ctx.Err() != nil {
				return result, errors.Join(errors.New("interrupted"), one.Strike(ctx))
			}
			if err = errors.Join(err, one.Strike(ctx)); err != nil {
				e.Samples, e.Error = nil, err.Error()
			} else {
				e.Samples = append(e.Samples, sample)
			}
			fmt.Fprint(h.progress, ".")
		}
	}
	return result, nil
}

func runOnce(ctx context.Context, s *Scenario, one *rig.Stage) (sample report.Sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, rig.RunTimeout+2*one.Duration)
	defer cancel()
	if s.before != nil {
		if err := s.before(ctx, one); err != nil {
			return sample, err
		}
	}
	if sample, err = measureInWorker(ctx, one.Job); err != nil || s.after == nil {
		return sample, err
	}
	return sample, s.after(ctx, one, sample)
}

// save writes the report in every form, with a chart for each suite that ran
// in full, or one chart if none did.
func save(dir string, r report.Report) error {
	var table, benchstat bytes.Buffer
	err := errors.Join(r.Table(&table), r.Benchstat(&benchstat), rig.WriteJSON(filepath.Join(dir, "results.json"), r))
	files := map[string][]byte{"results.txt": table.Bytes(), "results.bench": benchstat.Bytes()}

	charts := map[string][]report.Result{}
	for _, result := range r.Results {
		for _, suite := range findScenario(result.Scenario).Suites {
			charts[suite] = append(charts[suite], result)
		}
	}
	for suite, results := range charts {
		if all, _ := Select([]string{suite}); len(results) < len(all) {
			delete(charts, suite)
		}
	}
	if len(charts) == 0 {
		charts["results"] = r.Results
	}
	for suite, results := range charts {
		files[suite+".svg"] = report.Bars("Warren benchmarks: "+suite, r.Broker+"; "+r.Machine, results)
	}
	for name, data := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return err
}
