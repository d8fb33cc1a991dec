package testutil

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

const roleEnv = "WARREN_TEST_ROLE"

// Role is code that a test can run in a child process.
type Role string

var roles = map[Role]func(args []string) error{}

// NewRole registers run under a unique name. Assign the result to a
// package-level variable; the package's TestMain must call Main. The child
// exits 0 when run returns nil, else 1. Pass it URLs as arguments: it must not
// ask brokertest for a broker that its parent holds.
func NewRole(name string, run func(args []string) error) Role {
	roles[Role(name)] = run
	return Role(name)
}

func runRole() {
	name := os.Getenv(roleEnv)
	if name == "" {
		return
	}
	go func() { // the parent holds the other end for as long as it lives
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := roles[Role(name)](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child is the test binary, running a Role.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
	out  Buffer
}

// StartChild starts a child, which is killed when the test ends. Its standard
// error goes to the test's output.
func StartChild(tb testing.TB, role Role, args ...string) *Child {
	tb.Helper()
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	c := &Child{cmd: exec.CommandContext(tb.Context(), self, args...), done: make(chan struct{})}
	c.cmd.Env = append(os.Environ(), roleEnv+"="+string(role), "GORACE=atexit_sleep_ms=0")
	c.cmd.Stdout, c.cmd.Stderr = &c.out, tb.Output()
	if _, err := c.cmd.StdinPipe(); err != nil {
		tb.Fatal(err)
	}
	if err := c.cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		c.err = c.cmd.Wait()
		close(c.done)
	}()
	tb.Cleanup(c.Kill)
	return c
}

// Lines returns the complete lines of standard output so far.
func (c *Child) Lines() []string { return c.out.Lines() }

// Signal sends the child a signal.
func (c *Child) Signal(sig os.Signal) error { return c.cmd.Process.Signal(sig) }

// Kill ends the child as kill -9 does, and returns when it is gone.
func (c *Child) Kill() {
	_ = c.cmd.Process.Kill()
	<-c.done
}

// Wait returns when the child has exited: nil for status 0.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Buffer collects output, and can be read while it is written.
type Buffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

// Write appends p.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

// String returns all that was written.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// Lines returns the complete lines, without their ends.
func (b *Buffer) Lines() []string {
	lines := strings.Split(b.String(), "\n")
	return lines[:len(lines)-1]
}
