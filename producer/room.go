package producer

import (
	"context"
	"sync/atomic"
)

// room is the buffer's free bytes. It is taken for every message, so unlike a
// semaphore it needs no lock until it runs out.
//
// Invariant: free is never negative. One waiter at a time has the turn, and
// nobody else takes what that one needs, so a large message cannot starve.
type room struct {
	free, wanted atomic.Int64
	turn, freed  chan struct{}
}

func (r *room) init(size int) {
	r.free.Store(int64(size))
	r.turn, r.freed = make(chan struct{}, 1), make(chan struct{}, 1)
}

// available is what tryTake could take just now.
func (r *room) available() int64 { return r.free.Load() - r.wanted.Load() }

func (r *room) tryTake(n int64) bool { return r.takeLeaving(n, r.wanted.Load()) }

func (r *room) takeLeaving(n, spare int64) bool {
	for free := r.free.Load(); free-n >= spare; free = r.free.Load() {
		if r.free.CompareAndSwap(free, free-n) {
			return true
		}
	}
	return false
}

// wait takes n bytes once there are enough. It returns false if ctx ends first.
func (r *room) wait(ctx context.Context, n int64) bool {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	r.wanted.Store(n)
	defer func() { r.wanted.Store(0); <-r.turn }()
	for !r.takeLeaving(n, 0) {
		select {
		case <-r.freed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (r *room) give(n int) {
	r.free.Add(int64(n))
	select {
	case r.freed <- struct{}{}:
	default:
	}
}
