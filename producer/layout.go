package producer

import (
	"context"
	"slices"
	"sync"

	"github.com/warren/warren/topology"
)

// maxRoutes bounds the binding keys whose partitions are remembered.
const maxRoutes = 4096

// layout is the partitions that a producer routes over. It never changes: a
// super stream that grows gets a new one.
type layout struct {
	p     *Producer
	plain bool
	names []string // as the broker lists them, with any repeats
	lanes []*lane  // one for each name
	all   []*lane  // each lane once

	mu     sync.RWMutex
	routes map[string][]int
}

// Partitions implements partition.Layout.
func (t *layout) Partitions() []string { return t.names }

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

// extend routes over names from now on, which start with the current ones. It
// waits until each new partition has been reached, since a named producer
// must know how far it got there.
func (p *Producer) extend(ctx context.Context, names []string, plain bool) error {
	next := &layout{p: p, plain: plain, names: names}
	old := p.layout.Load()
	if old != nil {
		next.all = slices.Clone(old.all)
	}
	var started int
	attached := make(chan error, len(names))
	for _, name := range names {
		i := slices.IndexFunc(next.all, func(l *lane) bool { return l.name == name })
		if i < 0 {
			i, next.all = len(next.all), append(next.all, p.startLane(name, old != nil, attached))
			started++
		}
		next.lanes = append(next.lanes, next.all[i])
	}
	for range started {
		select {
		case err := <-attached:
			if err != nil && old == nil { // Later on, that lane's messages get the error.
				return err
			}
		case <-ctx.Done():
			if old != nil {
				return context.Cause(ctx)
			}
			p.stop(context.Cause(ctx)) // The lanes then say what they were waiting for.
			if err := <-attached; err != nil {
				return err
			}
			return context.Cause(ctx)
		}
	}
	p.maxBlock.Store(int64(p.cfg.BufferBytes / (4 * len(next.all))))
	p.scattered.Store(len(next.all) > prefetchedLanes)
	p.layout.Store(next)
	return nil
}

func (p *Producer) startLane(name string, persist bool, attached chan<- error) *lane {
	l := &lane{p: p, name: name, lastID: p.reference.lastID, packs: p.cfg.SubEntrySize > 0}
	if p.cfg.Compression != NoCompression {
		l.pack = make(chan struct{}, 1)
		p.spawn(func() { l.runPacker(p.ctx) })
	}
	if !p.spawn(func() { l.run(p.ctx, persist, func(err error) { attached <- err }) }) {
		l.err = context.Cause(p.pool.Context())
		attached <- l.err
	}
	return l
}

// follow takes up partitions that are added. Any other change would hash keys
// anew without anyone having asked for it, so it is only logged.
func (p *Producer) follow() {
	for names, err := range topology.Watch(p.ctx, p.cluster, p.cfg.Stream, p.cfg.RefreshInterval) {
		have := p.layout.Load().names
		switch {
		case err != nil || slices.Equal(names, have):
		case len(names) > len(have) && slices.Equal(names[:len(have)], have):
			if p.extend(p.ctx, names, false) == nil {
				p.pool.Log().Info("partitions added", "stream", p.cfg.Stream, "partitions", len(names))
			}
		default:
			p.pool.Log().Warn("partitions were removed or reordered; routing stays as it was", "stream", p.cfg.Stream)
		}
	}
}
