package rig

import (
	"context"
	"errors"
	"time"
)

// CPUTime is not measured on Windows.
func CPUTime() time.Duration { return 0 }

// Nap sleeps for d.
func Nap(d time.Duration) { time.Sleep(d) }

// StartPostgres is not available on Windows.
func StartPostgres(context.Context) (url string, stop func(), err error) {
	return "", nil, errors.New("PostgreSQL cannot be started on Windows: pass --routes=false")
}

// Pause is not available on Windows.
func (w *Worker) Pause(bool) error { return errors.New("a process cannot be paused on Windows") }
