package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A producer switches to a new count of partitions in four steps. It seals its layout,
// waits until all that it has sent is stored, takes a barrier, and installs a layout whose
// first messages carry that barrier. docs/growing.md says why that keeps each key's order.

const (
	// switchLimit is how long senders are first held for a switch. One that takes longer is
	// given up and tried again. The limit doubles, up to maxSwitch, if no partition is down.
	switchLimit, maxSwitch = 900 * time.Millisecond, time.Minute
)

var errSealed = errors.New("the producer is switching to added partitions")

// catchUp completes the first routing. On a stream that has grown, a producer's
// messages come after those that its predecessors routed by an earlier count.
func (p *Producer) catchUp(ctx context.Context, r *routing) (err error) {
	if p.horizon != nil || p.outlet != nil { // Its first sequence finds its generation, and the barrier for that.
		r.until = 0
		if p.outlet != nil {
			return nil
		}
		return p.keepFirstCount(ctx, r) // Were it frozen before its first send, a successor must know this count.
	}
	if p.cfg.Name != "" {
		r.until = 0
	}
	if p.growth.First, err = growth.ReadFirstCount(ctx, p.pool, r.names[0], p.growth.Role); err == nil && p.grown(r) {
		r.injector, err = p.growth.Choose(ctx, r.names, r.count, growth.Predecessors)
	}
	if err == nil && p.cfg.Name != "" && int(p.growth.First) == r.count { // It has one generation, so no send need wait to find that.
		if err = p.pool.AtLeader(ctx, r.names[0], p.growth.Role, p.recognise); err == nil {
			r.until = anySequence
		}
	}
	if errors.Is(err, superstream.ErrAccessRefused) {
		r.injector = nil
		return nil
	}
	return err
}

func (p *Producer) grown(r *routing) bool { return p.growth.First.Grown(len(r.names)) }

// follow takes up partitions that are added.
func (p *Producer) follow() {
	for names, err := range topology.Watch(p.ctx, p.cluster, p.cfg.Stream, p.cfg.RefreshInterval) {
		backoff := retry.Backoff{First: time.Second, Max: 10 * time.Second}
		for limit := switchLimit; err == nil; {
			failure := p.exclusively(p.ctx, func(ctx context.Context) error { return p.grow(ctx, names, limit) })
			if failure == nil || p.ctx.Err() != nil {
				break
			}
			refused := errors.Is(failure, superstream.ErrAccessRefused)
			if refused {
				failure = fmt.Errorf("keys are not routed to this partition yet, since keeping their order takes read permission on all: %w", failure)
			}
			if !refused || p.unswitched.Swap(&failure) == nil {
				p.pool.Log().Warn("cannot switch to the added partitions yet", "stream", p.cfg.Stream, "error", failure)
			}
			if p.down() == nil {
				limit = min(2*limit, maxSwitch)
			}
			backoff.Wait(p.ctx)
			if latest, err := p.partitions(p.ctx); err == nil {
				names = latest
			}
		}
	}
}

// Refresh has an outlet look for added partitions now. It looks whatever the RefreshInterval,
// since a peer or a successor that began later routes by the partitions that it found. With
// recut, what is sent next is handled after all that is stored so far, even if its key has
// moved. It may not be called during a send.
func (p *Producer) Refresh(ctx context.Context, recut bool) error {
	if p.layout.Load().plain {
		return nil
	}
	return p.exclusively(ctx, func(ctx context.Context) error {
		names, err := p.partitions(ctx)
		if err != nil {
			return err
		}
		if err := p.grow(ctx, names, maxSwitch); err != nil {
			return err
		}
		if r := p.layout.Load().routing; recut && r.until == 0 {
			p.owesBarrier = true
		} else if recut && p.grown(&r) {
			return p.switchTo(ctx, r, growth.AllStored)
		}
		return nil
	})
}

func (p *Producer) partitions(ctx context.Context) ([]string, error) {
	return conn.Query(ctx, p.pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Partitions(ctx, p.cfg.Stream) })
}

// exclusively runs a change of layout. Its context also ends when the producer does.
func (p *Producer) exclusively(ctx context.Context, change func(context.Context) error) error {
	ctx, cancel := conn.Either(ctx, p.ctx)
	defer cancel()
	if p.switching.Acquire(ctx, 1) != nil {
		return errs.Interrupted(ctx, errSealed)
	}
	defer p.switching.Release(1)
	return change(ctx)
}

// grow routes over names, if they are the producer's and more. Any other change would hash
// keys anew without anyone having asked for it, so it is only logged.
func (p *Producer) grow(ctx context.Context, names []string, limit time.Duration) error {
	if err := p.awaitLanes(ctx); err != nil {
		return err
	}
	r := p.layout.Load().routing
	if extends(names, r.names) {
		if err := p.addLanes(ctx, names); err != nil {
			return err
		}
		r = p.layout.Load().routing
	} else if !slices.Equal(names, r.names) {
		p.pool.Log().Warn("partitions were removed or reordered; routing stays as it was", "stream", p.cfg.Stream)
		return nil
	}
	// With the caller's sequences, the first that is past until makes the switch.
	if r.count == len(names) || p.outlet != nil || p.numbering.Load() == numberedByCaller {
		return nil
	}
	if err := p.down(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if p.growth.First == 0 { // Without the permission, it is refused before any sender is held.
		if err := p.keepFirstCount(ctx, &r); err != nil {
			return err
		}
	}
	r.count = len(names)
	return p.switchTo(ctx, r, growth.AllStored)
}

func extends(names, former []string) bool {
	return len(names) > len(former) && slices.Equal(names[:len(former)], former)
}

// addLanes reaches the added partitions, and routes as before.
func (p *Producer) addLanes(ctx context.Context, names []string) error {
	r := p.layout.Load().routing
	if err := p.keepFirstCount(ctx, &r); errs.Retryable(err) || ctx.Err() != nil {
		return errs.Interrupted(ctx, err)
	}
	p.attached = p.extend(&r, names)
	p.unattached = cap(p.attached)
	err := p.awaitLanes(ctx)
	if p.cfg.Name != "" && r.until == anySequence {
		r.until = 0
	}
	p.install(r)
	p.pool.Log().Info("partitions added", "stream", p.cfg.Stream, "partitions", len(names))
	return err
}

// awaitLanes waits for the first attempts of the lanes that were added last, since a named
// producer must know how far it got there. A lane that fails tells its messages.
func (p *Producer) awaitLanes(ctx context.Context) error {
	for ; p.unattached > 0; p.unattached-- {
		select {
		case <-p.attached:
		case <-ctx.Done():
			return errs.Interrupted(ctx, p.down())
		}
	}
	return nil
}

// keepFirstCount tells later producers that the stream has grown.
func (p *Producer) keepFirstCount(ctx context.Context, r *routing) error {
	first, err := growth.KeepFirstCount(ctx, p.pool, r.names[0], p.growth.Role, r.count)
	if err == nil {
		p.growth.First = first
	}
	return err
}

// down says why a partition is recovering, if one is.
func (p *Producer) down() error {
	for _, s := range p.Status() {
		if errs.Retryable(s.Err) {
			return fmt.Errorf("partition %q: %w", s.Partition, s.Err)
		}
	}
	return nil
}

// switchTo installs r, with a barrier after all that has been sent. If that fails, routing
// stays as it was.
func (p *Producer) switchTo(ctx context.Context, r routing, after growth.Follows) (err error) {
	if p.owesBarrier {
		after = growth.AllStored
	}
	t := p.layout.Load()
	t.seal()
	p.growth.Routed(t.count)
	if err = p.drain(ctx); err == nil {
		r.injector, err = p.growth.Choose(ctx, r.names, r.count, after)
	}
	if err != nil {
		r = t.routing
	} else {
		p.owesBarrier = false
	}
	p.install(r)
	return err
}

// announce gives the properties and the outcome of a message that is to carry the barrier.
func (p *Producer) announce(h *growth.Injector, indexes []int, filter string, own *superstream.Properties, o outcome) (*superstream.Properties, outcome) {
	var properties superstream.Properties
	if own != nil {
		properties = *own
	}
	annotations := map[string]any{}
	maps.Copy(annotations, properties.DeliveryAnnotations)
	if encoded := h.Annotation(indexes); encoded != nil {
		annotations[amqp10.BarrierAnnotation] = encoded
	}
	properties.DeliveryAnnotations = annotations
	return &properties, outcome{notify: func(r Result) {
		if r.Err == nil && !r.Duplicate {
			for _, index := range indexes {
				h.Tell(index, filter)
			}
		}
		p.report(o, r)
	}}
}
