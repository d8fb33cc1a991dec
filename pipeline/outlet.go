package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const (
	// maxLinks bounds the pairs of source and destination partition that are attached at
	// once. The broker takes 256 publishers on a connection, so beyond that many the source
	// partitions share slots, and connections do not grow with the product.
	maxLinks = 1024
	// slotLasts is how long a busy source partition keeps a slot that another wants.
	slotLasts = 200 * time.Millisecond
)

// outlet is one sender's way to one target.
type outlet struct {
	*target
	sender   *sender
	routing  partition.Strategy              // nil for the default
	name     string                          // its producer's
	producer atomic.Pointer[engine.Producer] // nil until the first output

	// These belong to the goroutine that sends.
	next, sent          uint64 // the next output's sequence, and the last that was accepted
	stale, needsBarrier bool   // what the producer's Refresh is owed
	epoch               uint64 // of the inputs that the next two are for
	shift               uint64 // is added to their sequences
	replayed            bool   // all their outputs are stored
	dealtTo             uint64 // as in its numbering

	mu      sync.Mutex // is held through a send
	sends   atomic.Uint64
	hasSlot bool
	closed  bool
	life    context.Context // of the slot's keeper
	end     context.CancelFunc
	keeper  sync.WaitGroup
}

func newOutlet(t *target, s *sender) *outlet {
	o := &outlet{target: t, sender: s, routing: t.To.Routing}
	if t.hasKeys {
		o.routing = byBindingKey(s.partition)
	}
	return o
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
	if err := o.ready(ctx); err != nil || o.replayed {
		return err
	}
	msg.Sequence = sequence + o.shift
	err := o.producer.Load().Send(ctx, msg)
	if err == nil {
		o.sent = sequence
	}
	return err
}

// sendPrepared stores an output from the journal. After an error it can be called again.
func (o *outlet) sendPrepared(ctx context.Context, m *engine.Prepared, observer engine.Observer) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	err := o.ready(ctx)
	switch {
	case err != nil:
	case !o.replayed:
		p := o.producer.Load()
		if err = p.SendPrepared(ctx, m, o.next+o.shift, observer); errors.Is(err, partition.ErrUnroutable) {
			// It had a route when it was prepared, so that is to a partition which is new to this producer.
			if err = p.Refresh(ctx, false); err == nil {
				err = p.SendPrepared(ctx, m, o.next+o.shift, observer)
			}
		}
	case observer != nil:
		observer(engine.Result{Duplicate: true})
	}
	if err == nil {
		o.next++
	}
	return err
}

// ready comes before each send. The lock is held.
func (o *outlet) ready(ctx context.Context) error {
	o.sends.Add(1)
	if o.hasSlot && !o.stale && o.epoch == o.sender.input.Epoch {
		return nil
	}
	return o.prepare(ctx)
}

// horizon is the highest sequence that the inputs so far can have. It is called during a send.
func (o *outlet) horizon(ctx context.Context) (uint64, error) {
	span, err := topology.Offsets(ctx, o.sender.cluster, o.sender.log)
	return firstSequence((span.Last+1)<<o.sender.spread) - 1 + o.shift, err
}

// failed reports whether the producer has given up, as it does at its DeliveryTimeout.
func (o *outlet) failed() bool {
	p := o.producer.Load()
	return p != nil && p.Err() != nil
}

// prepare gets a producer that is up to date, and a slot. The lock is held.
func (o *outlet) prepare(ctx context.Context) error {
	if o.closed {
		return journal.ErrClosed
	}
	if o.producer.Load() == nil {
		cfg := o.config()
		o.name = note.Name("pipe", fmt.Sprint(o.sender.salt, " ", o.Name))
		if o.sender.plan != nil { // The salt may have had a pipeline without state, which numbers otherwise.
			o.name = note.Name("pipe", o.name)
		}
		if cfg.Name = o.name; o.hasKeys {
			cfg.Routing = o.route
		}
		p, err := engine.New[producer.SendError](ctx, o.Cluster, cfg, engine.Options{
			Horizon: o.horizon,
			Outlet:  &engine.Outlet{Room: o.room, Peers: o.peers, History: &o.history, Keyless: o.keyless, Position: positionOf, Moves: o.sender.moves},
		})
		if err != nil {
			return err
		}
		o.life, o.end = context.WithCancel(context.Background())
		o.stale = o.needsBarrier
		o.producer.Store(p)
	}
	if o.stale {
		if err := o.producer.Load().Refresh(ctx, o.needsBarrier); err != nil {
			return err
		}
		o.stale, o.needsBarrier = false, false
	}
	if in := o.sender.input; o.epoch != in.Epoch {
		n, stored, err := o.number(ctx, in)
		if err != nil {
			return err
		}
		o.epoch, o.shift, o.replayed, o.dealtTo = in.Epoch, n.Shift<<indexBits, stored, n.DealtTo
	}
	for !o.hasSlot {
		if err := o.takeSlot(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (o *outlet) takeSlot(ctx context.Context) error {
	wanted := o.wanted
	if len(o.slots) < cap(o.slots) {
		wanted = nil
	}
	for {
		select {
		case o.slots <- struct{}{}:
			o.hasSlot = true
			o.keeper.Go(o.keepSlot)
			return nil
		case wanted <- struct{}{}:
			wanted = nil
		case <-time.After(slotLasts): // Another may have taken the slot that was freed.
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// keepSlot gives the slot up when it is wanted, once the outlet is idle or has had its time.
func (o *outlet) keepSlot() {
	defer func() { <-o.slots }()
	p, began := o.producer.Load(), time.Now()
	select {
	case <-o.wanted:
	case <-o.life.Done():
		return
	}
	for sends := uint64(0); sends != o.sends.Load() && time.Since(began) < slotLasts; {
		sends = o.sends.Load()
		_ = p.Flush(o.life) // A failure stays, for the flush before the commit.
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = p.Flush(o.life)
	p.Rest()
	o.hasSlot = false
}

func (o *outlet) close(ctx context.Context) {
	if p := o.producer.Load(); p != nil { // First, since a keeper may be flushing it.
		_ = p.Close(ctx) // What fails now is of inputs that are not committed.
	}
	o.mu.Lock()
	o.closed, o.hasSlot = true, false
	p := o.producer.Load()
	o.mu.Unlock()
	if p != nil {
		_ = p.Close(ctx) // A handler that outlived its partition may have made it just now.
		o.end()
		o.keeper.Wait()
	}
}
