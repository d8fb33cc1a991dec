package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/conn"
)

// commitWhileRunning commits by the clock until intake ends.
func (t *term) commitWhileRunning() {
	var ticks <-chan time.Time
	if cfg := t.r.cfg; cfg.commits() && cfg.CommitInterval > 0 {
		ticker := time.NewTicker(cfg.CommitInterval)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		select {
		case <-t.intake.Done():
			return
		case <-ticks:
		case <-t.commitDue:
		}
		t.commitHandled()
	}
}

// commitHandled is an automatic commit. One that fails for the moment is made
// up for by the next.
func (t *term) commitHandled() {
	switch err := t.commit(t.ctx, t.handled.Load()); {
	case err == nil || t.ctx.Err() != nil:
	case t.recoverable(err) && !errors.Is(err, ErrOwnershipLost):
		t.r.pool.Log().Warn("cannot commit yet", "partition", t.w.name, "group", t.r.cfg.Group, "error", err)
	default:
		t.fail(err)
	}
}

// commit stores offset, unless one as high is stored. An idle group so writes
// nothing, which matters because each store takes up an offset of the stream.
func (t *term) commit(ctx context.Context, offset int64) error {
	if offset <= t.committed.Load() {
		return nil
	}
	// The store needs the values of its claim, whoever asks for the commit.
	ctx, cancel := conn.Either(context.WithoutCancel(t.ctx), ctx)
	defer cancel()
	ctx, cancel = conn.Either(ctx, t.owned)
	defer cancel()
	stored, err := t.save(ctx, offset)
	if err != nil && t.lost() {
		err = notOwned(t.w.name)
	}
	if err != nil {
		return fmt.Errorf("commit offset %d of partition %q: %w", offset, t.w.name, err)
	}
	if hook := t.r.hooks.Committed; hook != nil && stored {
		hook(t.event(offset))
	}
	return nil
}

func (t *term) save(ctx context.Context, offset int64) (stored bool, err error) {
	select {
	case t.committing <- struct{}{}:
		defer func() { <-t.committing }()
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	cfg := t.r.cfg
	if t.unflushed != nil || offset <= t.committed.Load() {
		return false, t.unflushed
	}
	if cfg.BeforeCommit != nil && !t.lost() {
		// What it failed to flush may be gone, so a later success would prove nothing.
		if t.unflushed = guard(func() error { return cfg.BeforeCommit(ctx, t.w.name, offset) }); t.unflushed != nil {
			t.refuse(t.unflushed, fmt.Sprintf("commit offset %d of partition %q", offset, t.w.name), ctx.Err() != nil)
			return false, t.unflushed
		}
	}
	if t.lost() {
		return false, ErrOwnershipLost
	}
	if err := cfg.storeOn(t.lease.Conn).Save(ctx, cfg.Group, t.w.name, offset); err != nil {
		return false, err
	}
	t.committed.Store(offset)
	return true, nil
}
