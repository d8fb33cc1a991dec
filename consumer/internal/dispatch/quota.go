package dispatch

import (
	"context"
	"sync"
)

// Quota shares MaxMessages among the partitions. A nil one has no limit.
//
// Invariant: free, plus what is taken and not yet settled, is left.
type Quota struct {
	spent func()

	mu         sync.Mutex
	free, left int64
	returned   chan struct{} // closed and replaced when free rises
}

// NewQuota returns a quota that calls spent when limit messages are handled. A
// limit of 0 is none.
func NewQuota(limit int64, spent func()) *Quota {
	if limit == 0 {
		return nil
	}
	return &Quota{spent: spent, free: limit, left: limit, returned: make(chan struct{})}
}

// take gives 1 to n, or 0 if ctx ends or other work comes first.
func (q *Quota) take(ctx context.Context, n int, other <-chan struct{}) int {
	if q == nil {
		return n
	}
	for {
		q.mu.Lock()
		got, returned := min(int64(n), q.free), q.returned
		q.free -= got
		q.mu.Unlock()
		if got > 0 {
			return int(got)
		}
		select {
		case <-returned:
		case <-other:
			return 0
		case <-ctx.Done():
			return 0
		}
	}
}

// without gives back n for as long as wait runs, and then takes them again. If
// ctx ends first it returns false, with them taken all the same.
func (q *Quota) without(ctx context.Context, n int, wait func() bool) bool {
	if q == nil {
		return wait()
	}
	q.settle(0, n)
	ok := wait()
	for ok && n > 0 {
		got := q.take(ctx, n, nil)
		n, ok = n-got, got > 0
	}
	q.settle(0, -n)
	return ok
}

// dry reports whether there is nothing to take, so that no further message will come.
func (q *Quota) dry() bool {
	if q == nil {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.free <= 0
}

// Spent reports whether the limit has been reached.
func (q *Quota) Spent() bool {
	if q == nil {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.left <= 0
}

// settle accounts for what was taken: some was handled, and the rest goes back.
func (q *Quota) settle(handled, unused int) {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.free, q.left = q.free+int64(unused), q.left-int64(handled)
	if unused > 0 {
		close(q.returned)
		q.returned = make(chan struct{})
	}
	if q.left == 0 {
		q.spent()
	}
}
