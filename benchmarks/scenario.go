package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/brokertest"
)

// A scenario is one piece of work that contenders are compared on. A file adds
// its own by calling register from init.
type scenario struct {
	// name is unique and has no spaces, such as "publish/size=100".
	name string
	// suites are the sets that it belongs to, for the command line and charts.
	suites []string
	// contenders take turns, each run in a new process. Ratios are the first's.
	contenders []contender
	targets    []target
	// runs, if not zero, replaces --runs.
	runs int

	// broker is what the harness starts. A scenario that sets it, or has
	// needsOwnBroker, is left out under --url.
	broker         brokertest.Config
	needsOwnBroker bool
	// needsAMQP leaves the scenario out under --url without --amqp-url.
	needsAMQP bool

	// prepare runs in the harness once, and before ahead of each run. Both are
	// optional. What they put in the stage's job reaches the contender.
	prepare, before func(context.Context, *stage) error
	// after, if set, checks a run's sample against the broker.
	after func(context.Context, *stage, report.Sample) error
}

// A contender does the work in a worker process. It connects, calls m.start,
// works for about job.Duration, checks its count, and calls m.stop.
type contender struct {
	name string
	run  func(ctx context.Context, j job, m *meter) error
}

// A target is a goal that the table reports as met or missed.
type target struct {
	text string
	met  func(report.Result) bool
}

var scenarios []*scenario

// register adds a scenario. Adding a name again only adds to its suites.
func register(s *scenario) {
	if known := findScenario(s.name); known != nil {
		known.suites = append(known.suites, s.suites...)
		return
	}
	scenarios = append(scenarios, s)
}

func findScenario(name string) *scenario {
	if i := slices.IndexFunc(scenarios, func(s *scenario) bool { return s.name == name }); i >= 0 {
		return scenarios[i]
	}
	return nil
}

// selectScenarios returns those in the named suites, or whose name is or starts
// with the given parts.
func selectScenarios(names []string) ([]*scenario, error) {
	var chosen []*scenario
	for _, name := range names {
		found := false
		for _, s := range scenarios {
			if name == "all" || slices.Contains(s.suites, name) || strings.HasPrefix(s.name+"/", name+"/") {
				found = true
				if !slices.Contains(chosen, s) {
					chosen = append(chosen, s)
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("no suite or scenario is named %q; the list command shows them", name)
		}
	}
	return chosen, nil
}

// job is what a worker process is told.
type job struct {
	Role                string // "measure", or one of the roles of chaos and soak
	Scenario, Contender string

	URLs                   []string
	AMQPURL, ManagementURL string
	AMQPURLs               []string // of every node, for a route
	Database               string   // PostgreSQL, for a route
	CAFile                 string
	Detours                map[string]string // the address to dial in place of a node's

	// Name is unique to the scenario, or to the run if before calls rename: use
	// it in the name of all that is created.
	Name string
	// Duration is how long to work, and Scale is what to multiply fixed amounts
	// by: see scaled.
	Duration time.Duration
	Scale    float64

	Stored  stored // what a consumer will find
	Rate    int    // messages a second, where the work is paced
	Member  int
	Dir     string // for files; removed at the end
	Log     string // if set, the file for Warren's log
	Profile string // if set, the start of the profiles' paths
}

// scaled is a fixed amount of work, made smaller for a smoke run.
func (j job) scaled(n int) int { return max(1, int(float64(n)*j.Scale)) }

// logger appends to j.Log until the worker exits, or is nil.
func (j job) logger() *slog.Logger {
	f, err := os.OpenFile(j.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return nil
	}
	return slog.New(slog.NewTextHandler(f, nil)).With("worker", fmt.Sprint(j.Role, "-", j.Member))
}

func (j job) tlsConfig() (*tls.Config, error) {
	if !strings.Contains(j.URLs[0], "+tls://") {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if j.CAFile != "" {
		pem, err := os.ReadFile(j.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", j.CAFile)
		}
	}
	return config, nil
}

func (j job) target() (raw.Target, error) {
	config, err := j.tlsConfig()
	return raw.Target{URL: j.URLs[0], TLS: config}, err
}

// stage is a scenario or a run, as the harness sets it up.
type stage struct {
	job
	broker  *brokertest.Broker           // nil under --url
	proxies map[string]*brokertest.Proxy // by node, once interposed
	note    string                       // shown under the table
	undo    []func(context.Context) error
}

// cleanup has f called when the run or scenario is over, even if interrupted.
func (s *stage) cleanup(f func(context.Context) error) { s.undo = append(s.undo, f) }

func (s *stage) strike(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	var err error
	for _, f := range slices.Backward(s.undo) {
		err = errors.Join(err, f(ctx))
	}
	s.undo = nil
	return err
}
