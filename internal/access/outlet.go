package access

import (
	"context"

	"github.com/warren/warren/internal/cut"
	"github.com/warren/warren/internal/room"
)

// IndexBits is how many of the low bits of a pipeline's sequences number the outputs of
// one input.
const IndexBits = 16

// Outlet makes a producer one of the many that a pipeline has for a stream. It attaches
// to a partition only when it has a message for it, and leaves skipping to the broker.
type Outlet struct {
	// Room is the buffer that they share, and Peers how many of them use it at once.
	Room  *room.Room
	Peers int
	// History is what they have read of the stream's growth.
	History *cut.History
	// Keyless routes the outputs that have no key. Those up to the sequence DealtTo are dealt
	// out in turn.
	Keyless func(partitions int) []int
	DealtTo uint64
	// Moves counts the times that keys may have come to the outlet from its peers.
	Moves func(context.Context) (int, error)
	// Horizon is as for [WithHorizon].
	Horizon Horizon

	// producer.New sets the rest. None may be called during a send.

	// Rest lets go of the partitions that have nothing in flight.
	Rest func()
	// Refresh looks for added partitions now. With recut, what is sent next is handled
	// after all that is stored so far, even if its key has moved.
	Refresh func(ctx context.Context, recut bool) error
}

// Horizon gives the highest sequence that a former holder of a producer's name can have
// been given.
type Horizon func(context.Context) (uint64, error)

type (
	outletKey  struct{}
	horizonKey struct{}
)

// WithHorizon returns a context for producer.New, for a name whose former holder may still
// be sending. After a growth, sequences up to the horizon keep the routing that it gives them.
func WithHorizon(ctx context.Context, h Horizon) context.Context {
	return context.WithValue(ctx, horizonKey{}, h)
}

// HorizonOf returns the context's own horizon or its outlet's, or nil if it has neither.
func HorizonOf(ctx context.Context) Horizon {
	if o := OutletOf(ctx); o != nil {
		return o.Horizon
	}
	h, _ := ctx.Value(horizonKey{}).(Horizon)
	return h
}

// WithOutlet returns a context for producer.New.
func WithOutlet(ctx context.Context, o *Outlet) context.Context {
	return context.WithValue(ctx, outletKey{}, o)
}

// OutletOf returns nil for the context of an ordinary producer.
func OutletOf(ctx context.Context) *Outlet {
	o, _ := ctx.Value(outletKey{}).(*Outlet)
	return o
}
