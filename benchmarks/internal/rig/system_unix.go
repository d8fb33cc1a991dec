//go:build unix

package rig

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren/warren/internal/testutil/pgtest"
)

// CPUTime is what this process has used.
func CPUTime() time.Duration {
	var u unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &u)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// Nap sleeps for at most about d. time.Sleep can be a millisecond late, which
// would count as the client's latency.
func Nap(d time.Duration) {
	timeout := unix.NsecToTimeval(int64(d))
	_, _ = unix.Select(0, nil, nil, nil, &timeout)
}

// StartPostgres starts a throwaway server.
var StartPostgres = pgtest.Start

// Pause stops the worker as SIGSTOP does, or lets it go on.
func (w *Worker) Pause(paused bool) error {
	if paused {
		return w.cmd.Process.Signal(unix.SIGSTOP)
	}
	return w.cmd.Process.Signal(unix.SIGCONT)
}
