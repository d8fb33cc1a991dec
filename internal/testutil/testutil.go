// Package testutil holds the helpers that Warren's own tests share.
package testutil

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Patience is how long Eventually waits: ample even on a loaded machine.
const Patience = 60 * time.Second

// Eventually waits until cond holds, and fails the test after Patience. The
// description completes "waiting for".
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up after %v waiting for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Full reports whether WARREN_TEST_FULL asks for the large sizes.
func Full() bool {
	v := os.Getenv("WARREN_TEST_FULL")
	return v != "" && v != "0"
}

// Scale returns full if Full reports true, else quick.
func Scale[T any](quick, full T) T {
	if Full() {
		return full
	}
	return quick
}

// Main is the body of a TestMain: it runs the tests, and fails if goroutines
// outlive them. In a process made by StartChild it runs that role instead.
func Main(m *testing.M, options ...goleak.Option) {
	runRole()
	goleak.VerifyTestMain(m, options...)
}

// CountSockets counts the process's open sockets. It works on Linux.
func CountSockets() (int, error) {
	const dir = "/proc/self/fd"
	entries, err := os.ReadDir(dir)
	n := 0
	for _, entry := range entries {
		if target, _ := os.Readlink(filepath.Join(dir, entry.Name())); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n, err
}
