// Package room counts the free bytes of a buffer.
package room

import (
	"context"
	"sync/atomic"
)

// Room is the buffer's free bytes. It is taken for every message, so unlike a
// semaphore it needs no lock until it runs out.
//
// Invariant: free is never negative. One waiter at a time has the gate, and
// nobody else takes what that one needs, so a large message cannot starve.
type Room struct {
	free, wanted atomic.Int64
	gate, freed  chan struct{}
}

// New returns an empty buffer's room.
func New(size int) *Room {
	r := &Room{gate: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
	r.free.Store(int64(size))
	return r
}

// Available is what TryTake could take just now.
func (r *Room) Available() int64 { return r.free.Load() - r.wanted.Load() }

// TryTake takes n bytes, if there are enough.
func (r *Room) TryTake(n int64) bool { return r.takeLeaving(n, r.wanted.Load()) }

func (r *Room) takeLeaving(n, spare int64) bool {
	for free := r.free.Load(); free-n >= spare; free = r.free.Load() {
		if r.free.CompareAndSwap(free, free-n) {
			return true
		}
	}
	return false
}

// Wait takes n bytes once there are enough. It returns false if ctx ends first.
func (r *Room) Wait(ctx context.Context, n int64) bool {
	select {
	case r.gate <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	r.wanted.Store(n)
	defer func() { r.wanted.Store(0); <-r.gate }()
	for !r.takeLeaving(n, 0) {
		select {
		case <-r.freed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// Give gives n bytes back.
func (r *Room) Give(n int) {
	r.free.Add(int64(n))
	select {
	case r.freed <- struct{}{}:
	default:
	}
}
