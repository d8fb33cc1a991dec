package conn

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

const (
	firstPause = 20 * time.Millisecond
	// Pauses stay short through a failover, and lengthen only in a long outage.
	shortPause  = 200 * time.Millisecond
	longPause   = 2 * time.Second
	longOutage  = 2 * time.Minute
	steadyAfter = time.Second
	warnEvery   = 10 * time.Second
)

func newBackoff() retry.Backoff { return retry.Backoff{First: firstPause, Max: shortPause} }

// Retry calls try until it succeeds, fails for good, or the timeout has passed. A lazy
// pool has no such limit.
func Retry[T any](ctx context.Context, p *Pool, try func() (T, error)) (T, error) {
	b := newBackoff()
	for start := time.Now(); ; {
		v, err := try()
		late := time.Since(start) > p.cfg.Timeout
		if !errs.Retryable(err) || late && !p.cfg.Lazy {
			return v, err
		}
		if late {
			p.cfg.Log.Warn("waiting for the cluster", "error", err)
			start, b.Max = time.Now(), longPause
		}
		if !b.Wait(ctx) {
			return v, errs.Interrupted(ctx, err)
		}
	}
}

// Recovery is the one loop that ties a producer's or consumer's partition to
// the cluster: find the node, connect, attach.
type Recovery struct {
	Pool   *Pool
	Stream string
	Role   Role
	// OnLeader makes a consumer read from the leader, where all other roles go.
	OnLeader bool
	// Index is a reader's place among its consumer's partitions, by which they are
	// spread over connections.
	Index int
	// Persist skips the first Attach's impatience.
	Persist bool
	// Failed, if set, sees each failure that is going to be retried.
	Failed func(error)

	backoff  retry.Backoff
	attached time.Time
}

// lost reports why the last attachment ended, before the next Attach.
func (r *Recovery) lost(cause error) {
	r.Pool.cfg.Log.Warn("recovering", "partition", r.Stream, "role", r.Role, "cause", cause)
	if r.Role != Tracking { // It shares its fate with the lock, which reports for both.
		r.Pool.cfg.Recovering(r.Stream, r.Role, cause)
	}
	if r.Failed != nil {
		r.Failed(cause)
	}
}

// Attach gets an attachment and has attach set it up, trying again as needed. The
// first time it gives up within the timeout, so that wrong settings show at
// once. After that, or in a lazy pool, it stops only for a final error, or when ctx ends.
func (r *Recovery) Attach(ctx context.Context, attach func(*Attachment) error) (*Attachment, error) {
	first := r.attached.IsZero() && !r.Persist
	if first && !r.Pool.cfg.Lazy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Pool.cfg.Timeout,
			errs.Errorf(errs.ErrUnavailable, "stream %q was not reached within %v", r.Stream, r.Pool.cfg.Timeout))
		defer cancel()
	}
	if time.Since(r.attached) > steadyAfter {
		r.backoff = newBackoff()
	} else if !r.backoff.Wait(ctx) { // A link that ends as soon as it is made must not spin.
		return nil, context.Cause(ctx)
	}

	var (
		last     error
		refusals = errs.Refusals{Worked: !first}
		began    = time.Now()
		warned   = began
	)
	for {
		a, err := r.try(ctx, attach)
		switch {
		case err == nil:
			r.attached = time.Now()
			return a, nil
		case r.Pool.ctx.Err() != nil:
			return nil, errPoolClosed
		case ctx.Err() != nil:
			if last == nil {
				last = err
			}
			return nil, errs.Interrupted(ctx, last)
		case refusals.Final(err, errs.Retryable(err)):
			return nil, err
		case time.Since(began) > longOutage:
			r.backoff.Max = longPause
		}
		level := slog.LevelDebug
		if time.Since(warned) > warnEvery {
			level, warned = slog.LevelWarn, time.Now()
		}
		r.Pool.cfg.Log.Log(ctx, level, "cannot attach yet", "partition", r.Stream, "role", r.Role, "error", err)
		last = err
		if r.Failed != nil {
			r.Failed(err)
		}
		if !r.backoff.Wait(ctx) {
			return nil, errs.Interrupted(ctx, last)
		}
	}
}

// Keep attaches, and has serve use the attachment until that fails, again and again. It
// returns when ctx ends, or with an error that a new attachment would meet too.
func (r *Recovery) Keep(ctx context.Context, attach, serve func(*Attachment) error) error {
	for {
		a, err := r.Attach(ctx, attach)
		if err != nil {
			return err
		}
		err = serve(a)
		a.Release()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, wire.ErrCorrupt) || errors.Is(err, errs.ErrClosed) || errs.IsFinal(err):
			return err
		}
		r.lost(err)
	}
}

// Wait returns when ctx or the attachment has ended, and says why.
func (a *Attachment) Wait(ctx context.Context) error {
	select {
	case <-a.ctx.Done():
		return context.Cause(a.ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Recovery) try(ctx context.Context, attach func(*Attachment) error) (*Attachment, error) {
	a, err := r.Pool.attachment(ctx, r.Stream, r.Role, r.OnLeader || r.Role != Consuming, r.Index%readerSlots)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { a.Fail(context.Cause(ctx)) })
	err = attach(a)
	if !stop() && err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		a.Release()
		return nil, err
	}
	return a, nil
}
