package consumer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	rules "github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A message that carries a barrier is held until the other partitions have passed it. All
// that is before a barrier was stored before that message was sent, so the waits cannot form
// a cycle. docs/growing.md has the rest.

const (
	firstLook, lastLook = time.Millisecond, 100 * time.Millisecond
	// askLeaderEvery is how often a wait that is getting nowhere checks that there is
	// something left to wait for.
	askLeaderEvery = time.Second
)

// growth is what a run knows of its stream's partitions and their changes.
type growth struct {
	// byIndex has the partitions in the broker's order, with nil for those that are not read.
	byIndex atomic.Pointer[[]*partition]
	found   chan []string // takes the names of a stream that has grown; nil if the run keeps to its partitions
	grown   atomic.Bool
	first   string // the stream's first partition, unless it is plain
	history rules.History
}

// wait is a place that another partition has yet to pass.
type wait struct {
	partition string
	offset    int64
}

// follow adds the partitions that a watch or a held message finds.
func (c *Consumer) follow(r *run, loops *sync.WaitGroup) {
	loops.Go(func() {
		for names, err := range topology.Watch(r.ctx, c.cluster, r.cfg.Stream, r.cfg.RefreshInterval) {
			if err == nil { // Otherwise the partitions meet the same trouble, and deal with it.
				c.add(r, loops, names, names, nil)
			}
		}
	})
	for {
		select {
		case names := <-r.growth.found:
			c.add(r, loops, names, names, nil)
		case <-r.ctx.Done():
			return
		}
	}
}

// noticeGrowth matters to a group that does not commit by the clock. It has to on a stream
// that has grown, since another member may be waiting for what it has handled.
func (r *run) noticeGrowth(stream topology.Stream) error {
	if stream.Plain {
		return nil
	}
	if r.growth.first = stream.Partitions[0].Name; !r.cfg.commits() || r.cfg.CommitInterval > 0 {
		return nil
	}
	first, err := rules.ReadFirstCount(r.ctx, r.pool, stream.Partitions[0].Name, conn.Tracking)
	r.growth.grown.Store(first.Grown(len(stream.Partitions)))
	if errors.Is(err, superstream.ErrAccessRefused) {
		return nil
	}
	return err
}

// enter waits for the barriers that are before a message, since the reader may have started, or
// retention may have gone, past the messages that carry them.
func (t *term) enter(ctx context.Context, start, offset int64) error {
	if t.growth.first == "" || offset == 0 {
		return nil
	}
	role := conn.Tracking // A group has that connection, and any other consumer this one.
	if t.cfg.Group == "" {
		role = conn.Consuming
	}
	for {
		switches, err := t.growth.history.Missed(ctx, t.pool, t.growth.first, role, t.p.name, start)
		switch before := rules.Before(switches, slices.Index(*t.growth.byIndex.Load(), t.p), offset); {
		case ctx.Err() != nil:
			return dispatch.ErrStopped
		case errs.Retryable(err):
			t.pool.Log().Warn("cannot find out yet how the stream has grown", "partition", t.p.name, "error", err)
		case err != nil && !errors.Is(err, superstream.ErrAccessRefused) && !errors.Is(err, superstream.ErrNotFound): // Then the run does not read that partition.
			return err
		case before == nil:
			return nil
		default:
			return t.awaitBarrier(ctx, before.Encode(t.cfg.Stream))
		}
	}
}

// passed reports whether a barrier is known to be behind the other partitions, and no member can
// be waiting for this one to commit it.
func (t *term) passed(encoded []byte) bool {
	partitions := *t.growth.byIndex.Load()
	for i, next := range rules.Parse(encoded, t.cfg.Stream) {
		if i >= len(partitions) {
			return false
		}
		if q := partitions[i]; q == t.p && t.cfg.commits() && t.committed.Load() < next-1 || q != nil && q != t.p && q.passed.Load() < next {
			return false
		}
	}
	return true
}

// awaitBarrier returns once the other partitions have passed a barrier.
func (t *term) awaitBarrier(ctx context.Context, encoded []byte) error {
	defer t.p.waits.Store(nil)
	t.growth.grown.Store(true)
	if t.cfg.commits() {
		t.commitSoon()
	}
	for i, next := range rules.Parse(encoded, t.cfg.Stream) {
		q, err := t.partitionAt(ctx, i)
		if err == nil && q != nil && q != t.p {
			err = t.awaitPartition(ctx, q, next)
		}
		if ctx.Err() != nil {
			return dispatch.ErrStopped
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// partitionAt gives nil for a partition that the run does not read.
func (t *term) partitionAt(ctx context.Context, index int) (*partition, error) {
	for backoff := (retry.Backoff{First: firstLook, Max: lastLook}); ; backoff.Wait(ctx) {
		if partitions := *t.growth.byIndex.Load(); index < len(partitions) {
			return partitions[index], nil
		}
		if t.growth.found == nil {
			return nil, nil
		}
		stream, err := topology.Discover(ctx, t.cluster, t.cfg.Stream)
		switch {
		case errs.Retryable(err) && ctx.Err() == nil:
			continue
		case err != nil || index >= len(stream.Partitions):
			return nil, err
		}
		select {
		case t.growth.found <- stream.Names():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// awaitPartition returns once q is done with every message before next.
func (t *term) awaitPartition(ctx context.Context, q *partition, next int64) error {
	backoff := retry.Backoff{First: firstLook, Max: lastLook}
	for asked := (time.Time{}); q.passed.Load() < next; {
		t.p.waits.Store(&wait{q.name, next - 1})
		said, before := q.report(), q.passed.Load()
		at, known := t.progressOf(ctx, q, said, next)
		if known && at < next && at == before && time.Since(asked) > askLeaderEvery {
			asked = time.Now()
			b, err := t.pool.Seek(ctx, q.name, wire.OffsetSpec{Type: wire.OffsetAt, Value: at})
			if err == nil && (!b.Found || b.Chunk.First >= next) { // Retention has removed them, or they are the broker's own entries.
				at = next
			}
		}
		if stop := t.cfg.StopAt; t.cfg.Group == "" && stop.kind == atOffset && at > stop.value { // No run will follow with the rest.
			at = next
		}
		q.pass(at)
		switch {
		case at >= next:
		case said.phase == ended:
			return errGivenUp // The run's end comes first there, so it comes here too.
		case !backoff.Wait(ctx):
			return context.Cause(ctx)
		}
	}
	return nil
}

// progressOf gives the first offset that q is not done with. For a group that is by what
// it has committed, since anything later could be handled again, after the held message.
func (t *term) progressOf(ctx context.Context, q *partition, said report, next int64) (at int64, known bool) {
	switch {
	case said.bounds == nil:
		return 0, false
	case t.cfg.Group == "" && said.term != nil:
		return said.term.dispatcher.Handled() + 1, true
	case t.cfg.Group == "":
		return said.bounds.start, true
	}
	if owner := q.owned(); owner != nil && owner.committable() >= next-1 {
		owner.commitSoon()
	}
	var (
		offset int64
		stored bool
	)
	load := func(ctx context.Context, s Store) (err error) {
		offset, stored, err = s.Load(ctx, t.cfg.Group, q.name)
		return err
	}
	var err error
	if said.phase == ended { // Its tracker has closed.
		err = withStore(ctx, t.cluster, t.cfg, q.name, func(s Store) error { return load(ctx, s) })
	} else {
		err = q.tracker.withStore(ctx, load)
	}
	if !stored {
		offset = said.bounds.start - 1
	}
	if err != nil {
		return 0, false
	}
	return offset + 1, true
}

// pass notes that the partition is done with every message before next.
func (p *partition) pass(next int64) {
	for was := p.passed.Load(); was < next && !p.passed.CompareAndSwap(was, next); {
		was = p.passed.Load()
	}
}
