package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

const (
	// auditEvery is how often an owner checks that a FencingStore still has what it committed.
	auditEvery = 2 * time.Second
	// commitGrid brings the commits of a consumer's partitions together.
	commitGrid = 500 * time.Millisecond
)

// commitRegularly commits by the clock until intake ends.
func (t *term) commitRegularly() {
	var commits, audits <-chan time.Time
	byClock, interval := t.cfg.CommitInterval > 0, t.cfg.CommitInterval
	if !byClock {
		interval = time.Second
	}
	next := func() time.Duration { return retry.OnGrid(interval, max(min(interval/2, commitGrid), 1)) }
	timer := time.NewTimer(next())
	defer timer.Stop()
	if t.cfg.Group != "" && byClock || t.cfg.commits() {
		commits = timer.C
	}
	if t.cfg.Store != nil {
		audits = time.Tick(auditEvery)
	}
	for {
		var err error
		select {
		case <-t.intake.Done():
			return
		case <-commits:
			timer.Reset(next())
			if byClock || t.growth.grown.Load() {
				err = t.commitAutomatically()
			}
		case <-t.commitDue:
			err = t.commitAutomatically()
		case <-audits:
			err = t.audit(t.intake)
		}
		if err != nil {
			t.p.post(termFailed{t, err})
		}
		if t.intake.Err() == nil {
			t.followStore(t.intake)
		}
	}
}

// commitSoon has commitRegularly commit without waiting for the clock.
func (t *term) commitSoon() {
	select {
	case t.commitDue <- struct{}{}:
	default:
	}
}

// audit finds offsets that the store has rolled back, and with them the handler's
// writes, even if no message follows to show it.
func (t *term) audit(ctx context.Context) error {
	if _, ok := t.cfg.Store.(FencingStore); !ok {
		return nil
	}
	committed := t.committed.Load()
	ctx, cancel := conn.Either(t.held, ctx)
	defer cancel()
	return errs.Guard(func() error {
		offset, stored, err := t.cfg.Store.Load(ctx, t.cfg.Group, t.p.name)
		if err != nil {
			return nil //nolint:nilerr // The next commit or batch meets it.
		}
		if stored {
			t.mirror.loaded.Store(offset)
		} else {
			offset = t.bounds.start - 1
		}
		if offset < committed {
			return errs.Errorf(ErrOwnershipLost, "the store has gone back from offset %d to %d", committed, offset)
		}
		return nil
	})
}

// committable is the offset that the consumer may commit by itself.
func (t *term) committable() int64 {
	if t.cfg.ManualCommit {
		return t.committed.Load()
	}
	return t.dispatcher.Handled()
}

// commitAutomatically returns an error that ends the term. A commit that fails for
// the moment is made up for by the next.
func (t *term) commitAutomatically() error {
	err := t.commit(t.handling, t.committable())
	switch {
	case err == nil && t.uncommitted.Swap(false):
		t.p.post(troubled{part: storePart, term: t})
		return nil
	case err == nil || t.handling.Err() != nil:
		return nil
	case errs.Retryable(err) && !errors.Is(err, errPassing) && !errors.Is(err, ErrOwnershipLost):
		t.log.Warn("cannot commit yet", "partition", t.p.name, "group", t.cfg.Group, "error", err)
		t.p.post(troubled{storePart, t, err})
		t.uncommitted.Store(true)
		return nil
	}
	return err
}

// commitAsked is commit for the user. It would wait for ever if a processor asked for it, and
// nothing tells that caller from any other.
func (t *term) commitAsked(ctx context.Context, offset int64) error {
	if t.processing != nil {
		return errs.Invalid("you cannot commit under RunProcessor, since a commit waits for the processor: set CommitEvery or CommitInterval, and the consumer commits")
	}
	return t.commit(ctx, offset)
}

// commit stores offset, unless one as high is stored. An idle group so writes
// nothing, which matters because each store takes up an offset of the stream.
func (t *term) commit(ctx context.Context, offset int64) error {
	offset = t.dispatcher.Extend(offset)
	if offset <= t.committed.Load() {
		return nil
	}
	ctx, cancel := conn.Either(t.held, ctx) // The store needs the values of its token, whoever asks.
	defer cancel()
	stored, err := t.flushAndStore(ctx, &offset)
	if err != nil && t.owned.Err() != nil {
		err = context.Cause(t.owned)
	}
	if err != nil {
		return fmt.Errorf("commit offset %d of partition %q: %w", offset, t.p.name, err)
	}
	if hook := t.hooks.Committed; hook != nil && stored {
		hook(t.event(t.p.name, offset))
	}
	return nil
}

// flushAndStore may raise the offset, to all that a processor has handled.
func (t *term) flushAndStore(ctx context.Context, offset *int64) (stored bool, err error) {
	select {
	case t.committing <- struct{}{}:
		defer func() { <-t.committing }()
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	if t.unflushed != nil || *offset <= t.committed.Load() {
		return false, t.unflushed
	}
	if t.owned.Err() != nil {
		return false, context.Cause(t.owned)
	}
	if t.processing != nil {
		if err := t.processing.enter(ctx); err != nil {
			return false, err
		}
	}
	if err := errs.Guard(func() error { return t.flush(ctx, offset) }); err != nil {
		// What it failed to flush may be gone, so a later success would prove nothing.
		t.unflushed = t.refusal(err)
		if ctx.Err() != nil {
			t.unflushed = errs.Errorf(errPassing, "%w", err)
		}
		t.p.post(termFailed{t, fmt.Errorf("commit offset %d of partition %q: %w", *offset, t.p.name, t.unflushed)})
		return false, t.unflushed
	}
	t.attempted.Store(max(t.attempted.Load(), *offset))
	if err := t.store(ctx, *offset); err != nil {
		return false, err
	}
	t.committed.Store(*offset)
	return true, nil
}

// flush runs the user's code that comes before a commit.
func (t *term) flush(ctx context.Context, offset *int64) (err error) {
	if t.processing != nil {
		*offset, err = t.processing.flush(ctx, *offset)
	}
	if err == nil && t.cfg.BeforeCommit != nil {
		err = t.cfg.BeforeCommit(ctx, t.p.name, *offset)
	}
	return err
}

// store writes the group's offset, while the partition is known to be the term's.
func (t *term) store(ctx context.Context, offset int64) error {
	return t.p.tracker.withStore(ctx, func(ctx context.Context, s Store) error {
		if !t.p.gate.Wait(ctx, dispatch.Unproven) {
			return context.Cause(ctx)
		}
		return errs.Guard(func() error { return s.Save(ctx, t.cfg.Group, t.p.name, offset) })
	})
}
