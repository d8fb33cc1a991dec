package engine

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/topology"
)

const (
	// maxRoutes bounds the binding keys whose partitions are remembered.
	maxRoutes = 4096
	// blocksPerLane is how many blocks a lane's share of the buffer holds, at least.
	blocksPerLane = 4
	// anySequence is the until of a layout that routes every message.
	anySequence = math.MaxUint64
)

// layout is how a producer routes. It never changes: it is sealed, and then replaced. The
// first has no partitions, and lasts until the stream has been found.
type layout struct {
	p *Producer
	routing

	sealed   atomic.Bool   // no lane takes a message that it has routed
	replaced chan struct{} // closed when the producer has the next

	mu     sync.RWMutex
	routes map[string][]int
}

// routing is what one layout passes on to the next.
type routing struct {
	plain bool
	names []string // as the broker lists them, with any repeats
	lanes []*lane  // one for each name
	all   []*lane  // each lane once

	count    int              // keys are hashed over so many of the names
	until    uint64           // the highest Sequence that is routed this way
	injector *growth.Injector // nil unless the stream has grown
}

// Partitions implements partition.Layout.
func (t *layout) Partitions() []string { return t.names[:t.count:t.count] }

// Position gives partition.RoundRobin the position of a pipeline's output, which is the same for every owner.
func (t *layout) Position(sequence uint64) (position uint64, fixed bool) {
	if o := t.p.outlet; o != nil {
		return o.Position(sequence), true
	}
	return 0, false
}

// Keyless gives partition.Hash the place of a pipeline's output that has no key.
func (t *layout) Keyless(sequence uint64) []int {
	if o := t.p.outlet; o != nil {
		return o.Keyless(sequence, t.count)
	}
	return nil
}

// Bound implements partition.Layout. A plain stream takes every key.
func (t *layout) Bound(ctx context.Context, key string) ([]int, error) {
	if t.plain {
		return []int{0}, nil
	}
	t.mu.RLock()
	indexes, known := t.routes[key]
	t.mu.RUnlock()
	if known {
		return indexes, nil
	}
	streams, err := topology.Route(ctx, t.p.cluster, t.p.cfg.Stream, key)
	if err != nil {
		return nil, err
	}
	for _, stream := range streams {
		if i := slices.Index(t.names, stream); i >= 0 && !slices.Contains(indexes, i) {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) > 0 { // A key with no route may be bound at any moment.
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.routes == nil || len(t.routes) >= maxRoutes {
			t.routes = map[string][]int{}
		}
		t.routes[key] = indexes
	}
	return indexes, nil
}

// seal stops messages from being accepted until the next install.
func (t *layout) seal() {
	t.p.sealing.Lock()
	defer t.p.sealing.Unlock()
	t.sealed.Store(true)
}

// install routes by r from now on.
func (p *Producer) install(r routing) {
	peers := 1
	if p.outlet != nil {
		peers = p.outlet.Peers
	}
	p.maxBlock.Store(int64(p.cfg.BufferBytes / (blocksPerLane * len(r.all) * peers)))
	p.scattered.Store(len(r.all) > manyLanes)
	old := p.layout.Load()
	old.seal()
	defer close(old.replaced)
	p.layout.Store(&layout{p: p, routing: r, replaced: make(chan struct{})})
}

// awaitNext waits until a layout that takes no messages has been replaced.
func (t *layout) awaitNext(ctx context.Context, wait bool) error {
	p := t.p
	switch {
	case p.layout.Load() != t:
		return nil
	case p.ctx.Err() != nil:
		return context.Cause(p.ctx)
	case !wait && t.count == 0:
		return errs.Errorf(ErrBufferFull, "%w", p.unopened())
	case !wait:
		return ErrBufferFull
	}
	select {
	case <-t.replaced:
		return nil
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	case <-ctx.Done():
	}
	if t.count == 0 {
		return errs.Interrupted(ctx, p.unopened())
	}
	return errs.Interrupted(ctx, errSealed)
}

// extend adds lanes to r for names, which start with those that it has. The channel gets
// the result of each one's first attempt to attach, and has room for exactly those.
func (p *Producer) extend(r *routing, names []string) <-chan error {
	had, persist := len(r.all), r.all != nil || p.lazy()
	r.names, r.lanes, r.all = names, nil, slices.Clone(r.all)
	for _, name := range names {
		i := slices.IndexFunc(r.all, func(l *lane) bool { return l.name == name })
		if i < 0 {
			i, r.all = len(r.all), append(r.all, &lane{p: p, name: name, reference: p.referenceName(), packs: p.cfg.SubEntrySize > 0})
		}
		r.lanes = append(r.lanes, r.all[i])
	}
	if p.outlet != nil {
		return nil
	}
	attached := make(chan error, len(r.all)-had)
	for _, l := range r.all[had:] {
		l.start(persist, attached)
	}
	return attached
}
