package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// target is a destination, and what all source partitions share in writing to it.
type target struct {
	Destination
	id   uint32
	pure bool
	// preparer checks and encodes outputs for the journals, and sends nothing.
	preparer    *engine.Producer
	bufferBytes int
	room        *room.Room
	// slots has a value for each outlet that is attached. One that finds it full asks, on
	// wanted, for one of those to make way.
	slots, wanted chan struct{}
	peers         int
	history       growth.History
	hasKeys       bool // it is routed by its binding keys, although no Routing says so
}

func newTarget(ctx context.Context, d Destination, sources int, pure bool) (*target, error) {
	stream, err := topology.Discover(ctx, d.Cluster, d.To.Stream)
	if err != nil {
		return nil, err
	}
	t := &target{Destination: d, id: d.id(), pure: pure, bufferBytes: d.To.BufferBytes, wanted: make(chan struct{})}
	t.slots = make(chan struct{}, max(maxLinks/len(stream.Partitions), 1))
	t.peers = min(sources, cap(t.slots))
	largest, err := conn.Query(ctx, access.Pool(d.Cluster), func(ctx context.Context, c *conn.Conn) (int, error) {
		_, err := c.Stats(ctx, stream.Partitions[0].Name)
		if errors.Is(err, superstream.ErrAccessRefused) {
			return 0, fmt.Errorf("a pipeline must read its destination too, to know which outputs are stored: %w", err)
		}
		return c.FrameMax() + wire.MaxName, nil // No message takes more of the buffer.
	})
	if err == nil && d.To.Routing == nil {
		t.hasKeys, err = topology.RoutesByKey(ctx, d.Cluster, stream)
	}
	if err != nil {
		return nil, err
	}
	if !pure && t.bufferBytes > largest { // The journals have the other half.
		t.bufferBytes = max(t.bufferBytes/2, largest)
	}
	t.room = room.New(t.bufferBytes)
	cfg := engine.Config(d.To)
	cfg.Name, cfg.BufferBytes = "preparer", t.bufferBytes
	t.preparer, err = engine.New[producer.SendError](ctx, d.Cluster, cfg, engine.Options{
		Outlet: &engine.Outlet{Room: t.room, Peers: 1, History: &t.history, Keyless: func(uint64, int) []int { return nil }, Position: positionOf},
	})
	if err == nil && pure { // It has checked the settings.
		t.close()
	}
	return t, err
}

// config is that of an outlet's producer.
func (t *target) config() engine.Config {
	cfg := engine.Config(t.To)
	if cfg.BufferBytes = t.bufferBytes; !t.pure {
		cfg.Middleware = nil // The preparer has run it.
	}
	return cfg
}

func (t *target) close() {
	_ = t.preparer.Close(journal.Ended()) // It has nothing to fail, and gives its callbacks a moment.
}
