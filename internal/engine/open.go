package engine

import (
	"context"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// lazyCatchUp is how long a lazy producer waits for the partitions that say whether, and
// where, its stream has grown.
const lazyCatchUp = 2 * time.Second

// open finds the stream, reaches its partitions, and installs the first layout that routes.
func (p *Producer) open(ctx context.Context) error {
	stream, err := p.discover(ctx)
	if err != nil {
		return err
	}
	return p.begin(ctx, stream)
}

func (p *Producer) openLazily() {
	for backoff := (retry.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second}); ; backoff.Wait(p.ctx) {
		// One attempt is short, so that Ready can say what is wrong.
		_, err := p.pool.Control(p.ctx)
		var stream topology.Stream
		if err == nil {
			stream, err = p.discover(p.ctx)
		}
		if errs.Retryable(err) && p.ctx.Err() == nil {
			p.opening.Store(&err)
			continue
		}
		if err == nil {
			p.opening.Store(nil)
			err = p.begin(p.ctx, stream)
		}
		if err != nil {
			p.stop(err)
		}
		return
	}
}

func (p *Producer) unopened() error {
	cause := errNoLink
	if err := p.opening.Load(); err != nil {
		cause = *err
	}
	return errs.Errorf(superstream.ErrUnavailable, "stream %q is not connected: %w", p.cfg.Stream, cause)
}

// discover finds the stream, and what its broker allows.
func (p *Producer) discover(ctx context.Context) (topology.Stream, error) {
	stream, err := topology.Discover(ctx, p.cluster, p.cfg.Stream)
	if err != nil {
		return stream, err
	}
	node, err := p.pool.Control(ctx)
	if err != nil {
		return stream, err
	}
	p.frameMax, p.maxPacked = node.FrameMax(), min(node.FrameMax()/2, wire.MaxInflated)
	p.runBytes, p.noFilters = min(p.maxPacked, blockSize), node.Require(wire.Publish, 2, "filtering", "3.13")
	if p.cfg.SubEntrySize > 0 {
		p.noFilters = errs.Errorf(ErrInvalidMessage, "the broker cannot filter sub-entries: drop the FilterValue, or SubEntrySize and Compression")
	}
	return stream, nil
}

func (p *Producer) begin(ctx context.Context, stream topology.Stream) (err error) {
	r := routing{plain: stream.Plain, count: len(stream.Partitions), until: anySequence}
	first := stream.Partitions[0].Name
	defer p.takeReference(ctx, first)()
	p.contested = p.ownsName() && !p.lockName(ctx, first)
	attached := p.extend(&r, stream.Names())
	if !p.lazy() || p.cfg.Name != "" { // A named producer must know how far it got in each partition.
		stop := context.AfterFunc(ctx, func() { p.stop(context.Cause(ctx)) }) // The lanes then say what they were waiting for.
		for i := 0; i < cap(attached) && err == nil; i++ {
			err = <-attached
		}
		if !stop() && err == nil {
			err = context.Cause(ctx)
		}
	}
	if err == nil && !stream.Plain {
		err = p.catchUpInTime(ctx, &r)
	}
	if err != nil {
		return err
	}
	if p.contested {
		r.until = 0
	}
	p.install(r)
	p.spawn(p.keepTime)
	if !stream.Plain && p.cfg.RefreshInterval >= 0 {
		p.spawn(p.follow)
	}
	return nil
}

// catchUpInTime is catchUp, which a lazy producer does without if a partition is down.
func (p *Producer) catchUpInTime(ctx context.Context, r *routing) error {
	if !p.lazy() {
		return p.catchUp(ctx, r)
	}
	limited, cancel := context.WithTimeout(ctx, lazyCatchUp)
	defer cancel()
	if err := p.catchUp(limited, r); err != nil {
		r.injector = nil
		p.pool.Log().Warn("starting without a partition; if the stream has grown, a moved key can overtake an earlier producer's messages", "stream", p.cfg.Stream, "error", err)
	}
	return context.Cause(ctx)
}
