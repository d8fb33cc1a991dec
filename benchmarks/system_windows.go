package main

import (
	"context"
	"errors"
	"time"
)

// cpuTime is not measured on Windows.
func cpuTime() time.Duration { return 0 }

func nap(d time.Duration) { time.Sleep(d) }

func startPostgres(context.Context) (url string, stop func(), err error) {
	return "", nil, errors.New("PostgreSQL cannot be started on Windows: pass --routes=false")
}
