package dispatch

import (
	"context"
	"sync"
	"sync/atomic"
)

// Reason is a set of reasons to start no handler.
type Reason uint32

// The reasons.
const (
	// Paused is the user's wish.
	Paused Reason = 1 << iota
	// Parked is a failed message that waits for the user.
	Parked
	// Unproven is a partition that another member may be about to take.
	Unproven

	anyReason = Paused | Parked | Unproven
)

// Gate holds a partition's messages back. Its zero value is open, and it is cheap
// enough to read for every message.
type Gate struct {
	shut atomic.Uint32

	mu     sync.Mutex
	opened chan struct{} // if not nil, closed when a reason ends
}

// Set adds or removes reasons.
func (g *Gate) Set(reasons Reason, on bool) {
	if on {
		g.shut.Or(uint32(reasons))
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	was := Reason(g.shut.And(^uint32(reasons)))
	if was&reasons != 0 && g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

// Has reports whether any of the reasons holds.
func (g *Gate) Has(reasons Reason) bool { return Reason(g.shut.Load())&reasons != 0 }

// Wait returns once none of the reasons holds. It returns false if ctx has ended.
func (g *Gate) Wait(ctx context.Context, reasons Reason) bool {
	for g.Has(reasons) && ctx.Err() == nil {
		g.mu.Lock()
		if g.opened == nil {
			g.opened = make(chan struct{})
		}
		opened := g.opened
		g.mu.Unlock()
		if g.Has(reasons) {
			select {
			case <-opened:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err() == nil
}
