package conn

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	firstPause = 20 * time.Millisecond
	// Pauses stay short through a failover, and lengthen only in a long outage.
	shortPause  = 200 * time.Millisecond
	longPause   = 2 * time.Second
	longOutage  = 2 * time.Minute
	steadyAfter = time.Second
	warnEvery   = 10 * time.Second
	// finalAfter is how long an error that looks final must last to be believed
	// during recovery. A node that is starting can deny a stream or a user
	// that it has not loaded yet.
	finalAfter = 3 * time.Second
)

// Sleep waits for d, and reports whether it did before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// backoff spaces out tries, with jitter. Its zero value is ready.
type backoff struct {
	pause time.Duration
	since time.Time
}

func (b *backoff) wait(ctx context.Context) bool {
	if b.pause == 0 {
		b.since = time.Now()
	}
	limit := shortPause
	if time.Since(b.since) > longOutage {
		limit = longPause
	}
	b.pause = min(max(2*b.pause, firstPause), limit)
	return Sleep(ctx, b.pause/2+rand.N(b.pause/2))
}

// Retry calls try until it succeeds, fails for good, or the timeout has passed.
func Retry[T any](ctx context.Context, p *Pool, try func() (T, error)) (T, error) {
	var b backoff
	for start := time.Now(); ; {
		v, err := try()
		if !Retryable(err) || time.Since(start) > p.cfg.Timeout {
			return v, err
		}
		if !b.wait(ctx) {
			return v, Interrupted(ctx, err)
		}
	}
}

// Recovery is the one loop that ties a producer's or consumer's partition to
// the cluster: find the node, connect, attach.
type Recovery struct {
	Pool   *Pool
	Stream string
	Role   Role
	// OnLeader makes a consumer read from the leader, where publishers always go.
	OnLeader bool
	// Persist skips the first Attach's impatience.
	Persist bool
	// Failed, if set, sees each failure that is going to be retried.
	Failed func(error)

	backoff  backoff
	attached time.Time
}

// Lost reports why the last lease ended, before the next Attach.
func (r *Recovery) Lost(cause error) {
	r.Pool.cfg.Log.Warn("recovering", "partition", r.Stream, "role", r.Role, "cause", cause)
	r.Pool.cfg.Recovering(r.Stream, r.Role, cause)
	if r.Failed != nil {
		r.Failed(cause)
	}
}

// Attach gets a lease and has attach set it up, trying again as needed. The
// first time it gives up within the timeout, so that wrong settings show at
// once. After that it stops only for a final error, or when ctx ends.
func (r *Recovery) Attach(ctx context.Context, attach func(*Lease) error) (*Lease, error) {
	first := r.attached.IsZero() && !r.Persist
	if first {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Pool.cfg.Timeout,
			Errorf(ErrUnavailable, "stream %q was not reached within %v", r.Stream, r.Pool.cfg.Timeout))
		defer cancel()
	}
	if time.Since(r.attached) > steadyAfter {
		r.backoff = backoff{}
	} else if !r.backoff.wait(ctx) { // A link that ends as soon as it is made must not spin.
		return nil, context.Cause(ctx)
	}

	var (
		last       error
		finalSince time.Time
		warned     = time.Now()
	)
	for {
		l, err := r.try(ctx, attach)
		switch {
		case err == nil:
			r.attached = time.Now()
			return l, nil
		case r.Pool.ctx.Err() != nil:
			return nil, errPoolClosed
		case ctx.Err() != nil:
			if last == nil {
				last = err
			}
			return nil, Interrupted(ctx, last)
		case Retryable(err):
			finalSince = time.Time{}
		case first || errors.As(err, new(*FinalError)):
			return nil, err
		case finalSince.IsZero():
			finalSince = time.Now()
		case time.Since(finalSince) > finalAfter:
			return nil, err
		}
		level := slog.LevelDebug
		if time.Since(warned) > warnEvery {
			level, warned = slog.LevelWarn, time.Now()
		}
		r.Pool.cfg.Log.Log(ctx, level, "cannot attach yet", "partition", r.Stream, "role", r.Role, "error", err)
		if last = err; r.Failed != nil {
			r.Failed(err)
		}
		if !r.backoff.wait(ctx) {
			return nil, Interrupted(ctx, last)
		}
	}
}

// FinalError marks an error that no retry can mend.
type FinalError struct{ Err error }

func (f *FinalError) Error() string { return f.Err.Error() }
func (f *FinalError) Unwrap() error { return f.Err }

func (r *Recovery) try(ctx context.Context, attach func(*Lease) error) (*Lease, error) {
	l, err := r.Pool.lease(ctx, r.Stream, r.Role, r.OnLeader || r.Role == Publishing)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { l.Fail(context.Cause(ctx)) })
	err = attach(l)
	if !stop() && err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}
