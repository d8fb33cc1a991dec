// Package rig holds what the harness's commands share: jobs and the worker
// processes that do them, and one interface to Warren and the official client.
package rig

import (
	"context"
	"crypto/rand"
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
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/rig/workload"
)

// Job is what a worker process is told.
type Job struct {
	Role                string // "measure", or one of the roles of chaos and soak
	Scenario, Contender string

	URLs     []string
	AMQPURLs []string // of every node, for a route
	Database string   // PostgreSQL, for a route or a workload's store
	CAFile   string
	Detours  map[string]string // the address to dial in place of a node's

	// Name is unique to the scenario, or to the run if before calls Rename: use
	// it in the name of all that is created.
	Name string
	// Duration is how long to work, and Scale is what to multiply fixed amounts
	// by: see Scaled.
	Duration time.Duration
	Scale    float64

	Workload workload.Spec // for the roles of chaos

	Stored  stored // what a consumer will find
	Rate    int    // messages a second, where the work is paced
	Member  int
	Log     string // if set, the file for Warren's log
	Profile string // if set, the start of the profiles' paths
}

// Scaled is a fixed amount of work, made smaller for a smoke run.
func (j Job) Scaled(n int) int { return max(1, int(float64(n)*j.Scale)) }

// Logger appends to j.Log until the worker exits. Without that it is silent.
func (j Job) Logger() *slog.Logger {
	f, err := os.OpenFile(j.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(f, nil)).With("worker", fmt.Sprint(j.Role, "-", j.Member))
}

func (j Job) tlsConfig() (*tls.Config, error) {
	if !strings.Contains(j.URLs[0], "+tls://") {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if j.CAFile != "" {
		pem, err := os.ReadFile(j.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", j.CAFile)
		}
	}
	return config, nil
}

// Target is where the raw client connects.
func (j Job) Target() (raw.Target, error) {
	config, err := j.tlsConfig()
	return raw.Target{URL: j.URLs[0], TLS: config}, err
}

// Stage is a scenario or a run, as the harness sets it up.
type Stage struct {
	Job
	Broker  *brokertest.Broker           // nil under --url
	Proxies map[string]*brokertest.Proxy // by node, once interposed
	Note    string                       // shown under the table
	undo    []func(context.Context) error
}

// Cleanup has f called when the run or scenario is over, even if interrupted.
func (s *Stage) Cleanup(f func(context.Context) error) { s.undo = append(s.undo, f) }

// Strike runs the clean-ups, the latest first.
func (s *Stage) Strike(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	var err error
	for _, f := range slices.Backward(s.undo) {
		err = errors.Join(err, f(ctx))
	}
	s.undo = nil
	return err
}

// RunTimeout ends a run that hangs. The longest takes about 90 seconds.
const RunTimeout = 5 * time.Minute

// UniqueName cannot be that of anything on a user's cluster.
func UniqueName() string { return "warren-bench-" + strings.ToLower(rand.Text()[:10]) }

// Rename gives a run a name of its own.
func (s *Stage) Rename() { s.Name = UniqueName() }
