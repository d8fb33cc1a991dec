package conn

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// Peek returns the header of the first chunk of messages at a position, if
// this node has a committed one there.
func (a *Attachment) Peek(ctx context.Context, at wire.OffsetSpec) (chunk wire.Chunk, ok bool, err error) {
	return a.peek(ctx, at, func() error { return nil })
}

// PeekCommitted is Peek on the leader, which waits for a chunk that is not committed yet.
func (a *Attachment) PeekCommitted(ctx context.Context, at wire.OffsetSpec) (chunk wire.Chunk, ok bool, err error) {
	return a.peek(ctx, at, func() error { return a.AwaitCommit(ctx) })
}

// peek subscribes with credit for one chunk, which the broker sends before it
// answers the next request. If there is none, it looks again after settle.
func (a *Attachment) peek(ctx context.Context, at wire.OffsetSpec, settle func() error) (chunk wire.Chunk, ok bool, err error) {
	var seen atomic.Pointer[wire.Chunk]
	sub, err := a.Subscribe(ctx, at, nil, Sink{Want: func(c wire.Chunk) bool {
		seen.CompareAndSwap(nil, &c)
		return false
	}})
	if err != nil {
		return chunk, false, err
	}
	defer sub.Close()
	sub.Credit(1)
	if err = a.Sync(ctx); err == nil && seen.Load() == nil {
		if err = settle(); err == nil {
			sub.Credit(0)
			err = a.Sync(ctx)
		}
	}
	if c := seen.Load(); c != nil {
		return *c, true, nil
	}
	if err == nil {
		err = context.Cause(a.ctx) // A subscription that was removed says nothing about the stream.
	}
	return chunk, false, err
}

// Bounds is what a stream holds.
type Bounds struct {
	// First is the oldest offset that retention has left, or 0 when empty.
	First int64
	// LastChunk is where the newest chunk of any kind starts, or -1.
	LastChunk int64
	// Found says whether there is a chunk of messages at the position asked for.
	Found bool
	Chunk wire.Chunk
}

// Seek asks a stream's leader for the chunk of messages at a position. The
// statistics cannot give it: they name tracking chunks too, and no chunk's end.
func (p *Pool) Seek(ctx context.Context, stream string, at wire.OffsetSpec) (b Bounds, err error) {
	recovery := Recovery{Pool: p, Stream: stream, Role: Consuming, OnLeader: true}
	a, err := recovery.Attach(ctx, func(a *Attachment) error {
		stats, err := a.Stats(a.ctx, stream)
		b = (Bounds{First: max(stats.First, 0), LastChunk: stats.Last})
		if err != nil || stats.Last < 0 {
			return err
		}
		b.Chunk, b.Found, err = a.PeekCommitted(a.ctx, at)
		return err
	})
	if err == nil {
		a.Release()
	}
	return b, err
}

// Serving fails while the stream's leader, which the attachment must be on, is starting. That
// can take many seconds, as it reads its last segment. A request for a stored offset or
// sequence would wait for it, hold up the whole connection, and after 5 s end it.
func (a *Attachment) Serving() error {
	stats, err := a.Stats(a.ctx, a.stream)
	if err == nil && stats.Committed < 0 && stats.Last >= 0 {
		return errs.Errorf(errs.ErrUnavailable, "the leader of stream %q is starting, or most of its replicas are down", a.stream)
	}
	return err
}

// AtLeader calls use on a stream's leader, and again while that is unavailable, for as
// long as the timeout.
func (p *Pool) AtLeader(ctx context.Context, stream string, role Role, use func(*Attachment) error) error {
	recovery := Recovery{Pool: p, Stream: stream, Role: role, OnLeader: true}
	a, err := recovery.Attach(ctx, func(a *Attachment) error {
		if err := a.Serving(); err != nil {
			return err
		}
		return use(a)
	})
	if err == nil {
		a.Release()
	}
	return err
}

// AwaitCommit waits until most replicas have what the leader has now. The attachment
// must be on the leader.
func (a *Attachment) AwaitCommit(ctx context.Context) error {
	ctx, cancel := a.Bind(ctx)
	defer cancel()
	stats, err := a.Stats(ctx, a.stream)
	backoff := retry.Backoff{First: time.Millisecond, Max: 100 * time.Millisecond}
	for written := stats.Last; err == nil && stats.Committed < written; {
		if !backoff.Wait(ctx) {
			return context.Cause(ctx)
		}
		stats, err = a.Stats(ctx, a.stream)
	}
	return err
}
