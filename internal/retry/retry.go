// Package retry holds Warren's one back-off.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for d, and reports whether it did before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Backoff spaces out tries. Its limit starts at First and doubles up to Max,
// and each pause is between half of that limit and all of it.
type Backoff struct {
	First, Max time.Duration

	limit time.Duration
}

// Next returns the pause before the next try.
func (b *Backoff) Next() time.Duration {
	b.limit = min(max(b.limit+min(b.limit, b.Max-b.limit), b.First), b.Max)
	return b.limit - rand.N(b.limit/2+1)
}

// Wait sleeps for the next pause, and reports whether it did before ctx ended.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset makes the next pause the first again.
func (b *Backoff) Reset() { b.limit = 0 }

// OnGrid shortens a wait so that it ends at a multiple of grid by the clock. Periodic work
// that waits this way is done together, and waking up is most of what an idle process costs.
func OnGrid(wait, grid time.Duration) time.Duration {
	return wait - time.Duration(time.Now().Add(wait).UnixNano())%grid
}
