package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/warren/warren/benchmarks/internal/report"
)

const workerEnv = "WARREN_BENCHMARK_WORKER"

// roles are what a worker can do. The context ends when the harness closes the
// worker's standard input, or dies.
var roles = map[string]func(context.Context, job) error{"measure": measure}

// serveIfWorker does a worker's job and exits, if this process is one. The job
// comes on standard input, where other users cannot see its passwords.
func serveIfWorker() {
	if os.Getenv(workerEnv) == "" {
		return
	}
	var j job
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
		err = roles[j.Role](ctx, j)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// worker is a worker process, as the harness sees it.
type worker struct {
	cmd    *exec.Cmd
	stdin  io.Closer // closing it asks the worker to finish
	stderr bytes.Buffer
}

// startWorker starts a process that is killed when ctx ends.
func startWorker(ctx context.Context, j job, stdout io.Writer) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &worker{cmd: exec.CommandContext(ctx, self)}
	w.cmd.Env = append(os.Environ(), workerEnv+"=1", "GORACE=atexit_sleep_ms=0")
	w.cmd.Stdout, w.cmd.Stderr = stdout, &w.stderr
	stdin, err := w.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	w.stdin = stdin
	if err := w.cmd.Start(); err != nil {
		return nil, err
	}
	_ = json.NewEncoder(stdin).Encode(j) // if it has died, wait says why
	return w, nil
}

func (w *worker) wait() error {
	err := w.cmd.Wait()
	if said := strings.TrimSpace(w.stderr.String()); err != nil && said != "" {
		return fmt.Errorf("%.1500s", said)
	}
	return err
}

// measureInWorker runs the job's contender once, in a process of its own.
func measureInWorker(ctx context.Context, j job) (sample report.Sample, err error) {
	j.Role = "measure"
	var out bytes.Buffer
	w, err := startWorker(ctx, j, &out)
	if err != nil {
		return sample, err
	}
	if err := w.wait(); err != nil {
		return sample, errors.Join(context.Cause(ctx), err)
	}
	return sample, json.Unmarshal(out.Bytes(), &sample)
}

func measure(ctx context.Context, j job) error {
	contenders := findScenario(j.Scenario).contenders
	c := contenders[slices.IndexFunc(contenders, func(c contender) bool { return c.name == j.Contender })]
	var m meter
	if err := profiled(j.Profile, func() error { return c.run(ctx, j, &m) }); err != nil {
		return err
	}
	sample, err := m.sample()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(sample)
}

// profiled runs f, and writes its CPU and heap profiles if prefix is set.
func profiled(prefix string, f func() error) error {
	if prefix == "" {
		return f()
	}
	var cpu, heap bytes.Buffer
	if err := pprof.StartCPUProfile(&cpu); err != nil {
		return err
	}
	err := f()
	pprof.StopCPUProfile()
	runtime.GC()
	return errors.Join(err, pprof.WriteHeapProfile(&heap),
		os.WriteFile(prefix+".cpu.pprof", cpu.Bytes(), 0o644), os.WriteFile(prefix+".heap.pprof", heap.Bytes(), 0o644))
}
