package retry

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToTheLimit(t *testing.T) {
	b := Backoff{First: time.Second, Max: 5 * time.Second}
	for range 2 {
		for _, limit := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second} {
			if pause := b.Next(); pause < limit/2 || pause > limit {
				t.Fatalf("paused %v, want %v to %v", pause, limit/2, limit)
			}
		}
		b.Reset()
	}
}

func TestAHugeLimitDoesNotOverflow(t *testing.T) {
	b := Backoff{First: time.Hour, Max: math.MaxInt64}
	for range 100 {
		if pause := b.Next(); pause < time.Hour/2 {
			t.Fatalf("paused %v", pause)
		}
	}
}

func TestWaitObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start, b := time.Now(), Backoff{First: time.Hour, Max: time.Hour}
		if b.Wait(ctx) || time.Since(start) != time.Second {
			t.Fatalf("the wait took %v, or claimed to be complete", time.Since(start))
		}
	})
}
