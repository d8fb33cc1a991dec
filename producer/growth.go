package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/cut"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A producer switches to a new count of partitions in four steps. It seals its layout,
// waits until all that it has sent is stored, takes a cut, and installs a layout whose
// first messages carry that cut. docs/growing.md says why that keeps each key's order.

const (
	// switchLimit is how long senders are first held for a switch. One that takes longer is
	// given up and tried again. The limit doubles, up to maxSwitch, if no partition is down.
	switchLimit, maxSwitch = 900 * time.Millisecond, time.Minute
	// noticedWithin is how long after a growth some producer may still route by the old count.
	noticedWithin = 10 * time.Minute
	// cutWidth is how many partitions are asked at once.
	cutWidth = 32
)

var errSealed = errors.New("the producer is switching to added partitions")

// catchUp completes the first routing. On a stream that has grown, a producer's
// messages come after those that its predecessors routed by an earlier count.
func (p *Producer) catchUp(ctx context.Context, r *routing) (err error) {
	if p.horizon != nil && p.outlet == nil { // Were it frozen before its first send, a successor must know this count.
		if err := p.keepFirstCount(ctx, r); err != nil {
			return err
		}
	}
	p.firstCount, err = note.FirstCount(ctx, p.pool, r.names[0], p.noteRole())
	if errors.Is(err, superstream.ErrAccessRefused) {
		return nil
	}
	if p.cfg.Name != "" && (p.firstCount != r.count || p.outlet != nil) {
		r.until = 0
	}
	if err != nil || !p.grown(r) {
		return err
	}
	at := wire.OffsetSpec{Type: wire.OffsetLast}
	if p.outlet != nil { // Its peers route a backlog by the old count, however long after the growth.
		r.herald, err = p.takeCut(ctx, r, at)
		return err
	}
	// The newest partition's oldest message is from after the growth.
	oldest, err := p.pool.Seek(ctx, r.names[r.count-1], wire.OffsetSpec{Type: wire.OffsetFirst})
	if noticed := oldest.Chunk.Timestamp + noticedWithin.Milliseconds(); oldest.Found && noticed < time.Now().UnixMilli() {
		at = wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: noticed}
	}
	if err == nil {
		r.herald, err = p.takeCut(ctx, r, at)
	}
	return err
}

func (p *Producer) grown(r *routing) bool { return 0 < p.firstCount && p.firstCount < len(r.names) }

// noteRole picks a connection for notes that the producer, or its pipeline, is likely to have.
func (p *Producer) noteRole() conn.Role {
	if p.outlet != nil {
		return conn.Tracking
	}
	return conn.Publishing
}

// follow takes up partitions that are added.
func (p *Producer) follow() {
	for names, err := range topology.Watch(p.ctx, p.cluster, p.cfg.Stream, p.cfg.RefreshInterval) {
		backoff := retry.Backoff{First: time.Second, Max: 10 * time.Second}
		for limit := switchLimit; err == nil; {
			failure := p.exclusively(p.ctx, func(ctx context.Context) error { return p.grow(ctx, names, limit) })
			if failure == nil || p.ctx.Err() != nil {
				break
			}
			p.pool.Log().Warn("cannot switch to the added partitions yet", "stream", p.cfg.Stream, "error", failure)
			if p.down() == nil {
				limit = min(2*limit, maxSwitch)
			}
			backoff.Wait(p.ctx)
		}
	}
}

// refresh is Outlet.Refresh. It looks whatever the RefreshInterval, since a peer or a successor
// that began later routes by the partitions that it found.
func (p *Producer) refresh(ctx context.Context, recut bool) error {
	if p.layout.Load().plain {
		return nil
	}
	return p.exclusively(ctx, func(ctx context.Context) error {
		names, err := conn.Query(ctx, p.pool, func(ctx context.Context, c *conn.Conn) ([]string, error) { return c.Partitions(ctx, p.cfg.Stream) })
		if err != nil {
			return err
		}
		if err := p.grow(ctx, names, maxSwitch); err != nil {
			return err
		}
		if r := p.layout.Load().routing; recut && p.grown(&r) {
			return p.switchTo(ctx, r)
		}
		return nil
	})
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
	r := p.layout.Load().routing
	if len(names) < len(r.names) || !slices.Equal(names[:len(r.names)], r.names) {
		p.pool.Log().Warn("partitions were removed or reordered; routing stays as it was", "stream", p.cfg.Stream)
		return nil
	}
	if len(names) > len(r.names) {
		if err := p.keepFirstCount(ctx, &r); err != nil {
			return err
		}
		attached := p.extend(&r, names)
		for range cap(attached) { // A named producer must know how far it got there. A lane that fails tells its messages.
			<-attached
		}
		if p.cfg.Name != "" && r.until == anySequence {
			r.until = 0
		}
		p.install(r)
		p.pool.Log().Info("partitions added", "stream", p.cfg.Stream, "partitions", len(names))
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
	r.count = len(names)
	return p.switchTo(ctx, r)
}

// keepFirstCount tells later producers that the stream has grown.
func (p *Producer) keepFirstCount(ctx context.Context, r *routing) error {
	count := len(r.names)
	err := p.pool.AtLeader(ctx, r.names[0], p.noteRole(), func(l *conn.Lease) (err error) {
		count, err = note.KeepFirstCount(l, len(r.names))
		return err
	})
	if errs.Retryable(err) || ctx.Err() != nil {
		return errs.Interrupted(ctx, err)
	}
	if err == nil {
		p.firstCount = count
	}
	return nil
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

// switchTo installs r, with a cut after all that has been sent. If that fails, routing
// stays as it was.
func (p *Producer) switchTo(ctx context.Context, r routing) (err error) {
	t := p.layout.Load()
	t.seal()
	if err = p.drain(ctx); err == nil {
		r.herald, err = p.takeCut(ctx, &r, wire.OffsetSpec{Type: wire.OffsetLast})
	}
	if err != nil {
		r = t.routing
	}
	p.install(r)
	return err
}

// takeCut finds where each partition is at a position: its end, or a time.
func (p *Producer) takeCut(ctx context.Context, r *routing, at wire.OffsetSpec) (*herald, error) {
	c := make(cut.Cut, len(r.names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cutWidth)
	for i, name := range r.names {
		group.Go(func() error {
			b, err := p.pool.Seek(ctx, name, at)
			switch {
			case errors.Is(err, superstream.ErrNotFound):
				return nil
			case at.Type == wire.OffsetLast:
				c[i] = b.Chunk.End()
			case b.Found:
				c[i] = b.Chunk.First
			case err == nil: // It has had nothing since.
				b, err = p.pool.Seek(ctx, name, wire.OffsetSpec{Type: wire.OffsetLast})
				c[i] = b.Chunk.End()
			}
			return err
		})
	}
	err := group.Wait()
	if errors.Is(err, superstream.ErrAccessRefused) {
		p.pool.Log().Warn("a key that moves to another partition can be handled out of order: give the producer read permission", "stream", p.cfg.Stream)
		return nil, nil
	}
	return newHerald(c.Encode(p.cfg.Stream), len(r.names)), err
}
