package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const (
	// maxLinks bounds the pairs of source and destination partition that are attached at
	// once. The broker takes 256 publishers on a connection, so beyond that many the source
	// partitions take turns, and connections do not grow with the product.
	maxLinks = 1024
	// turnLasts is how long a busy source partition keeps a turn that another wants.
	turnLasts = 200 * time.Millisecond
)

var errStageClosed = errs.Errorf(superstream.ErrUnavailable, "the source partition has been given up")

// target is a destination, and what all source partitions share in writing to it.
type target struct {
	Destination
	room *room.Room
	// turns has a value for each outlet that is attached. One that finds it full asks, on
	// wanted, for one of those to make way.
	turns, wanted chan struct{}
	peers         int
	history       growth.History
	hasKeys       bool // it is routed by its binding keys, although no Routing says so
}

func newTarget(ctx context.Context, d Destination, sources int) (*target, error) {
	t := &target{Destination: d, room: room.New(d.To.BufferBytes), wanted: make(chan struct{})}
	trial, err := engine.New[producer.SendError](ctx, d.Cluster, engine.Config(d.To), engine.Options{Outlet: &engine.Outlet{Room: t.room, Peers: 1}})
	if err != nil {
		return nil, err
	}
	if err := trial.Close(ctx); err != nil {
		return nil, err
	}
	stream, err := topology.Discover(ctx, d.Cluster, d.To.Stream)
	if err != nil {
		return nil, err
	}
	t.turns = make(chan struct{}, max(maxLinks/len(stream.Partitions), 1))
	t.peers = min(sources, cap(t.turns))
	_, err = conn.Query(ctx, access.Pool(d.Cluster), func(ctx context.Context, c *conn.Conn) (wire.Stats, error) {
		return c.Stats(ctx, stream.Partitions[0].Name)
	})
	if errors.Is(err, superstream.ErrAccessRefused) {
		return nil, fmt.Errorf("a pipeline must read its destination too, to know which outputs are stored: %w", err)
	}
	if d.To.Routing == nil {
		t.hasKeys, err = topology.RoutesByKey(ctx, d.Cluster, stream)
		return t, err
	}
	return t, nil
}

// outlet is one stage's way to one target.
type outlet struct {
	*target
	stage    *stage
	name     string                          // its producer's
	producer atomic.Pointer[engine.Producer] // nil until the first output

	// The handler's own.
	next, sent   uint64 // the next output's sequence, and the highest that was accepted
	stale, recut bool   // what the producer's Refresh is owed
	epoch        uint64 // of the inputs that the next two are for
	shift        uint64 // is added to their sequences
	replayed     bool   // all their outputs are stored
	dealtTo      uint64 // as in its numbering

	mu      sync.Mutex // is held through a send
	sends   atomic.Uint64
	hasTurn bool
	closed  bool
	life    context.Context // of the turn's keeper
	end     context.CancelFunc
	keeper  sync.WaitGroup
}

// send stores msg under its sequence, unless an earlier try at the same input has sent that.
func (o *outlet) send(ctx context.Context, msg *superstream.Message) error {
	sequence := o.next
	o.next++
	if sequence <= o.sent {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.hasTurn || o.stale || o.epoch != o.stage.input.Epoch {
		if err := o.prepare(ctx); err != nil {
			return err
		}
	}
	if o.replayed {
		return nil
	}
	o.sends.Add(1)
	msg.Sequence = sequence + o.shift
	err := o.producer.Load().Send(ctx, msg)
	if err == nil {
		o.sent = sequence
	}
	return err
}

// horizon is the highest sequence that the inputs so far can have. It is called during a send.
func (o *outlet) horizon(ctx context.Context) (uint64, error) {
	span, err := topology.Offsets(ctx, o.stage.cluster, o.stage.partition)
	return firstSequence(span.Last+1) - 1 + o.shift, err
}

// failed reports whether the producer has given up, as it does at its DeliveryTimeout.
func (o *outlet) failed() bool {
	p := o.producer.Load()
	return p != nil && p.Err() != nil
}

// prepare gets a producer that is up to date, and a turn. The lock is held.
func (o *outlet) prepare(ctx context.Context) error {
	if o.closed {
		return errStageClosed
	}
	if o.producer.Load() == nil {
		cfg := engine.Config(o.To)
		o.name = note.Name("pipe", fmt.Sprint(o.stage.pass, " ", o.Name))
		if cfg.Name = o.name; o.hasKeys {
			cfg.Routing = o.byBindingKey()
		}
		p, err := engine.New[producer.SendError](ctx, o.Cluster, cfg, engine.Options{
			Horizon: o.horizon,
			Outlet:  &engine.Outlet{Room: o.room, Peers: o.peers, History: &o.history, Keyless: o.keyless, Position: turnOf, Moves: o.stage.moves},
		})
		if err != nil {
			return err
		}
		o.life, o.end = context.WithCancel(context.Background())
		o.stale = o.recut
		o.producer.Store(p)
	}
	if o.stale {
		if err := o.producer.Load().Refresh(ctx, o.recut); err != nil {
			return err
		}
		o.stale, o.recut = false, false
	}
	if in := o.stage.input; o.epoch != in.Epoch {
		n, stored, err := o.number(ctx, in)
		if err != nil {
			return err
		}
		o.epoch, o.shift, o.replayed, o.dealtTo = in.Epoch, n.Shift<<indexBits, stored, n.DealtTo
	}
	for !o.hasTurn {
		if err := o.takeTurn(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (o *outlet) takeTurn(ctx context.Context) error {
	wanted := o.wanted
	if len(o.turns) < cap(o.turns) {
		wanted = nil
	}
	for {
		select {
		case o.turns <- struct{}{}:
			o.hasTurn = true
			o.keeper.Go(o.keepTurn)
			return nil
		case wanted <- struct{}{}:
			wanted = nil
		case <-time.After(turnLasts): // Another may have taken the turn that was freed.
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// keepTurn gives the turn up when it is wanted, once the outlet is idle or has had its time.
func (o *outlet) keepTurn() {
	defer func() { <-o.turns }()
	p, began := o.producer.Load(), time.Now()
	select {
	case <-o.wanted:
	case <-o.life.Done():
		return
	}
	for sends := uint64(0); sends != o.sends.Load() && time.Since(began) < turnLasts; {
		sends = o.sends.Load()
		_ = p.Flush(o.life) // A failure stays, for the flush before the commit.
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = p.Flush(o.life)
	p.Rest()
	o.hasTurn = false
}

func (o *outlet) close(ctx context.Context) {
	if p := o.producer.Load(); p != nil { // First, since a keeper may be flushing it.
		_ = p.Close(ctx) // What fails now is of inputs that are not committed.
	}
	o.mu.Lock()
	o.closed, o.hasTurn = true, false
	p := o.producer.Load()
	o.mu.Unlock()
	if p != nil {
		_ = p.Close(ctx) // A handler that outlived its partition may have made it just now.
		o.end()
		o.keeper.Wait()
	}
}
