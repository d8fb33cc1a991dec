package engine

import (
	"context"

	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/room"
)

// Options are for a producer whose name passes from one holder to the next, and whose holders
// may overlap. With either of them it does not lock its name. An ordinary producer has neither.
type Options struct {
	// Horizon is for a name whose former holder may still be sending. After a growth,
	// sequences up to the horizon keep the routing that the former holder gives them.
	Horizon Horizon
	// Outlet is nil unless the producer is a pipeline's.
	Outlet *Outlet
}

// Horizon gives the highest sequence that a former holder of a producer's name can have
// been given.
type Horizon func(context.Context) (uint64, error)

// Outlet makes a producer one of the many that a pipeline has for a stream. It attaches
// to a partition only when it has a message for it, and leaves skipping to the broker.
// The producer only reads it, and calls its functions during a send or a Refresh.
type Outlet struct {
	// Room is the buffer that they share, and Peers how many of them use it at once.
	Room  *room.Room
	Peers int
	// History is what they have read of the stream's growth.
	History *growth.History
	// Keyless routes an output that has no key, or gives nil to have it dealt out in turn.
	Keyless func(sequence uint64, partitions int) []int
	// Position gives the position of an output that is dealt out, which is the same for every owner.
	Position func(sequence uint64) uint64
	// Moves counts the times that keys may have come to the outlet from its peers.
	Moves func(context.Context) (int, error)
}
