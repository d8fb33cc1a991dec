package conn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

const (
	// hedgeDelay is how long one node gets to answer before the next is asked too.
	hedgeDelay = 150 * time.Millisecond
	// maxEntries bounds the seeds and discovered nodes that are remembered.
	maxEntries = 64
	// lookupSize bounds the streams in one metadata request.
	lookupSize = 512
)

// Control returns a connection that has just answered, for a request that
// must not be made twice.
func (p *Pool) Control(ctx context.Context) (*Conn, error) {
	return Query(ctx, p, func(ctx context.Context, c *Conn) (*Conn, error) { return c, c.Sync(ctx) })
}

// WithControl calls use with a connection from Control, and again, as Retry
// does, while either is unavailable.
func (p *Pool) WithControl(ctx context.Context, use func(*Conn) error) error {
	_, err := Retry(ctx, p, func() (*Conn, error) {
		c, err := p.Control(ctx)
		if err != nil {
			return nil, err
		}
		return c, use(c)
	})
	return err
}

// Query makes a read-only request of whichever node answers first. It asks
// the one that answered last, and the others in turn if that fails or is slow. If none has
// answered then, it asks all again from time to time, since it may be behind a request that hangs.
func Query[T any](ctx context.Context, p *Pool, request func(context.Context, *Conn) (T, error)) (v T, err error) {
	type result struct {
		from    target
		v       T
		err     error
		reached bool
		again   bool
	}
	if ctx.Err() != nil {
		return v, context.Cause(ctx)
	}
	p.mu.Lock()
	entries := slices.Clone(p.entries)
	p.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, len(entries))
	try := func(t target, again bool) {
		r := result{from: t, again: again}
		var c *Conn
		if r.err = p.acquire(ctx, t, func(found *Conn) bool { c = found; return !c.stuck() }); r.err == nil {
			r.v, r.err = request(ctx, c)
			r.reached = c.usable()
		}
		select {
		case results <- r:
		case <-ctx.Done():
		}
	}

	hedge := time.NewTimer(hedgeDelay)
	defer hedge.Stop()
	var (
		failures []error
		again    = time.Tick(2 * lookupPatience)
	)
	for asked := 0; len(failures) < len(entries); {
		if asked < len(entries) {
			if t := entries[asked]; !p.Go(func() { try(t, false) }) {
				return v, errPoolClosed
			}
			asked++
			hedge.Reset(hedgeDelay)
		}
		select {
		case r := <-results:
			if r.err == nil || r.reached || errors.Is(r.err, errs.ErrAuth) && !errs.Retryable(r.err) {
				p.prefer(r.from)
				return r.v, r.err
			}
			if !r.again {
				failures = append(failures, r.err)
			}
		case <-again:
			for _, t := range entries[:asked] {
				p.Go(func() { try(t, true) })
			}
		case <-hedge.C:
		case <-ctx.Done():
			return v, errs.Interrupted(ctx, errs.Join(append(failures, errs.Errorf(errs.ErrUnavailable, "no answer from %s", entries[asked-1].addr))))
		}
	}
	if p.ctx.Err() != nil {
		return v, errPoolClosed
	}
	return v, errs.Join(failures)
}

func (p *Pool) prefer(t target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.entries, t); i > 0 {
		copy(p.entries[1:i+1], p.entries[:i])
		p.entries[0] = t
	}
}

func (p *Pool) passOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = append(p.entries[1:], p.entries[0])
}

// askPlacements asks where streams live. It remembers their nodes, so that the
// cluster stays in reach when every seed is down.
func (p *Pool) askPlacements(ctx context.Context, streams []string) (map[string]wire.Placement, error) {
	all := make(map[string]wire.Placement, len(streams))
	for some := range slices.Chunk(streams, lookupSize) {
		found, err := Query(ctx, p, func(ctx context.Context, c *Conn) (map[string]wire.Placement, error) { return c.metadata(ctx, some) })
		if err != nil {
			return nil, err
		}
		for stream, placement := range found {
			all[stream] = placement
			p.learn(stream, placement)
			p.remember(append(placement.Replicas, placement.Leader))
		}
	}
	return all, nil
}

func (p *Pool) remember(nodes []string) {
	if p.cfg.LoadBalancer {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, node := range nodes {
		known := slices.ContainsFunc(p.entries, func(t target) bool { return t.addr == node })
		if node != "" && !known && len(p.entries) < maxEntries {
			p.entries = append(p.entries, target{addr: node, role: Control})
		}
	}
}

// lookup is one metadata request, for all the streams that were asked about
// while the one before it was under way. When a node dies, hundreds of
// partitions ask at once.
type lookup struct {
	streams map[string]struct{}
	done    chan struct{}
	found   map[string]wire.Placement
	err     error
}

// locate says where a stream lives. It fails unless the stream has a leader.
func (p *Pool) locate(ctx context.Context, stream string) (wire.Placement, error) {
	p.mu.Lock()
	if !p.looking {
		p.looking, p.unanswered = p.goLocked(p.runLookups), time.Now()
		if !p.looking {
			p.mu.Unlock()
			return wire.Placement{}, errPoolClosed
		}
	}
	if p.lookup == nil {
		p.lookup = &lookup{streams: map[string]struct{}{}, done: make(chan struct{})}
	}
	l := p.lookup
	l.streams[stream] = struct{}{}
	var late <-chan time.Time
	known, ok := p.known[stream]
	if ok {
		late = time.After(time.Until(p.unanswered.Add(lookupPatience)))
	}
	p.mu.Unlock()

	select {
	case <-l.done:
	case <-late:
		return known, nil
	case <-ctx.Done():
		return wire.Placement{}, context.Cause(ctx)
	}
	switch placement := l.found[stream]; {
	case l.err != nil:
		return placement, l.err
	case placement.Code != wire.OK:
		return placement, p.cfg.refusal(op{"locate stream", stream, "read"}, placement.Code)
	case placement.Leader == "":
		return placement, errs.Errorf(errs.ErrUnavailable, "stream %q has no leader: most of its nodes must be up", stream)
	default:
		return placement, nil
	}
}

func (p *Pool) runLookups() {
	for {
		p.mu.Lock()
		l := p.lookup
		p.lookup, p.looking = nil, l != nil
		p.mu.Unlock()
		if l == nil {
			return
		}
		streams := make([]string, 0, len(l.streams))
		for stream := range l.streams {
			streams = append(streams, stream)
		}
		l.found, l.err = p.hurry(streams)
		p.mu.Lock()
		p.unanswered = time.Now()
		p.mu.Unlock()
		for _, at := range l.found {
			if at.Leader == "" { // One node's view can be wrong for good, so the next look-up asks another.
				p.passOver()
				break
			}
		}
		close(l.done)
	}
}
