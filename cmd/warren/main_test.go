package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	exitDone = iota
	exitFailed
	exitUsage
)

// realMain is the program in a process of its own, for signals and kill -9:
// testutil.StartChild(t, realMain, "consume", ...).
var realMain = testutil.NewRole("warren", func([]string) error {
	main()
	return nil
})

// shell runs the program in this process, with an environment of its own.
type shell struct {
	t   *testing.T
	env map[string]string
}

// newShell returns a shell whose environment names b, if b is not nil.
func newShell(t *testing.T, b *brokertest.Broker) *shell {
	t.Helper()
	// Without a broker, a port that nothing can listen on stands in for the defaults.
	sh := &shell{t: t, env: map[string]string{"WARREN_URL": "rabbitmq-stream://127.0.0.1:0", "WARREN_AMQP_URL": "amqp://127.0.0.1:0"}}
	sh.env["WARREN_CONTEXTS_FILE"] = filepath.Join(t.TempDir(), "contexts.json")
	if b != nil {
		sh.env["WARREN_URL"], sh.env["WARREN_AMQP_URL"] = strings.Join(b.URLs(), ","), b.AMQPURL()
	}
	return sh
}

// job is a run of the program.
type job struct {
	t              *testing.T
	args           []string
	stdout, stderr testutil.Buffer
	interrupt      context.CancelFunc // as SIGINT does
	done           chan struct{}
	status         int // set before done is closed
}

// start runs the program in the background, until the test ends at the latest.
func (sh *shell) start(stdin io.Reader, args ...string) *job {
	ctx, cancel := context.WithCancel(sh.t.Context())
	j := &job{t: sh.t, args: args, interrupt: cancel, done: make(chan struct{})}
	a := &cli.App{Stdin: stdin, Stdout: &j.stdout, Stderr: &j.stderr, Getenv: func(name string) string { return sh.env[name] }}
	go func() {
		defer close(j.done)
		j.status = a.Execute(ctx, commands(a), args)
	}()
	sh.t.Cleanup(func() { <-j.done })
	return j
}

// wait fails the test unless the job exits with status.
func (j *job) wait(status int) *job {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(testutil.Patience):
		j.t.Fatalf("warren %q is still running; stderr:\n%s", j.args, &j.stderr)
	}
	if j.status != status {
		j.t.Fatalf("warren %q exited %d, want %d; stderr:\n%s", j.args, j.status, status, &j.stderr)
	}
	return j
}

// ok runs the program to exit 0, and returns the lines of its output.
func (sh *shell) ok(stdin string, args ...string) []string {
	sh.t.Helper()
	return sh.start(strings.NewReader(stdin), args...).wait(exitDone).stdout.Lines()
}

// fails runs the program to exit with status, mentioning want on standard
// error, which it returns.
func (sh *shell) fails(status int, want, stdin string, args ...string) string {
	sh.t.Helper()
	got := sh.start(strings.NewReader(stdin), args...).wait(status).stderr.String()
	if !strings.Contains(got, want) {
		sh.t.Errorf("warren %q printed %q, want a mention of %q", args, got, want)
	}
	return got
}

// file writes a temporary file and returns its path.
func (sh *shell) file(name, content string) string {
	sh.t.Helper()
	path := filepath.Join(sh.t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		sh.t.Fatal(err)
	}
	return path
}
