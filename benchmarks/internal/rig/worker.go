package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

const workerEnv = "WARREN_BENCHMARK_WORKER"

// Roles are what a worker can do. The context ends when the harness closes the
// worker's standard input, or dies.
var Roles = map[string]func(context.Context, Job) error{}

// ServeIfWorker does a worker's job and exits, if this process is one. The job
// comes on standard input, where other users cannot see its passwords.
func ServeIfWorker() {
	if os.Getenv(workerEnv) == "" {
		return
	}
	var j Job
	err := json.NewDecoder(os.Stdin).Decode(&j)
	if err == nil {
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			cancel()
		}()
		err = Roles[j.Role](ctx, j)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Worker is a worker process, as the harness sees it.
type Worker struct {
	cmd    *exec.Cmd
	Stdin  io.Closer // closing it asks the worker to finish
	stderr bytes.Buffer
}

// StartWorker starts a process that is killed when ctx ends.
func StartWorker(ctx context.Context, j Job, stdout io.Writer) (*Worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &Worker{cmd: exec.CommandContext(ctx, self)}
	w.cmd.Env = append(os.Environ(), workerEnv+"=1", "GORACE=atexit_sleep_ms=0")
	w.cmd.Stdout, w.cmd.Stderr = stdout, &w.stderr
	stdin, err := w.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	w.Stdin = stdin
	if err := w.cmd.Start(); err != nil {
		return nil, err
	}
	_ = json.NewEncoder(stdin).Encode(j) // if it has died, wait says why
	return w, nil
}

// Wait returns what a worker that failed wrote to its standard error.
func (w *Worker) Wait() error {
	err := w.cmd.Wait()
	if said := strings.TrimSpace(w.stderr.String()); err != nil && said != "" {
		return fmt.Errorf("%.1500s", said)
	}
	return err
}
