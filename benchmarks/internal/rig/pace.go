package rig

import (
	"context"
	"time"

	"github.com/warren/warren/internal/retry"
)

// Pace calls send for message 0, 1, 2 and so on, each when it is due at the
// given rate, until send returns false. A sender that falls behind catches up:
// due does not move, so a stall counts against every message that it delays.
func Pace(rate int, sleep func(time.Duration), send func(i int, due time.Time) bool) {
	for i, start := 0, time.Now(); ; i++ {
		due := start.Add(time.Duration(float64(i) / float64(rate) * float64(time.Second)))
		for wait := time.Until(due); wait > 0; wait = time.Until(due) {
			sleep(wait)
		}
		if !send(i, due) {
			return
		}
	}
}

// Sleep waits for d, or returns why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	retry.Sleep(ctx, d)
	return context.Cause(ctx)
}

// Until waits for cond, and reports whether it came in time.
func Until(ctx context.Context, limit time.Duration, cond func() bool) bool {
	for deadline := time.Now().Add(limit); !cond(); {
		if time.Now().After(deadline) || Sleep(ctx, 20*time.Millisecond) != nil {
			return false
		}
	}
	return true
}
