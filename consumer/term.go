package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

const (
	// handlerGrace is how long a handler gets to return once its context has ended.
	handlerGrace = time.Second
	// closingTime is what callbacks and the last commit get beyond the drain timeout.
	closingTime = 10 * time.Second
)

// term is one stretch of owning a partition. Three goroutines serve it: run
// commits and keeps the deadlines, supply deals with the broker, and dispatch
// calls the handler.
//
// Invariant: every message up to handled is done with, and handled <= read.
// Nothing past handled is committed, unless the user names the offset.
type term struct {
	w      *worker
	r      *run
	lease  *conn.Lease // the member's; nil without a group
	feed   *feed
	beacon atomic.Int64 // the last that it stored

	// Each of these contexts ends with the one before it, if not sooner.
	owned      context.Context // a commit is possible
	disown     context.CancelCauseFunc
	ctx        context.Context // the handler's
	cancel     context.CancelCauseFunc
	intake     context.Context // more messages are wanted
	stopIntake context.CancelFunc
	stopping   atomic.Bool // intake has ended; cheap enough to read for every message

	read, handled, committed atomic.Int64
	committing               chan struct{} // a lock that can be given up on
	unflushed                error         // BeforeCommit's error, after which nothing is committed; guarded by committing
	commitDue                chan struct{}
	dispatched               chan struct{} // closed when no handler is running or will
	reachedEnd               bool          // set before dispatched is closed
	givenUp                  atomic.Bool   // a message was parked in a run that must end
	wasLost                  bool
}

func newTerm(w *worker, lease *conn.Lease) *term {
	t := &term{
		w: w, r: w.r, lease: lease,
		committing: make(chan struct{}, 1), commitDue: make(chan struct{}, 1), dispatched: make(chan struct{}),
	}
	t.committed.Store(-1)
	t.owned, t.disown = context.WithCancelCause(context.WithoutCancel(w.r.ctx))
	t.intake, t.stopIntake = conn.Either(w.r.ctx, t.owned)
	return t
}

// stop has the term finish what it has started, and commit.
func (t *term) stop() {
	t.stopIntake()
	t.stopping.Store(true)
}

// abort ends the term without a commit.
func (t *term) abort(cause error) {
	t.disown(errs.Errorf(ErrOwnershipLost, "partition %q was lost: %v", t.w.name, cause))
	t.stop()
}

func (t *term) lost() bool {
	return t.owned.Err() != nil || t.lease != nil && t.lease.Context().Err() != nil
}

// fail ends the term for an error of the handler, a callback or the store.
func (t *term) fail(err error) {
	switch {
	case err == nil || errors.Is(err, errStopped):
	case t.lease != nil && errors.Is(err, ErrOwnershipLost):
		t.drop(err)
	default:
		t.r.fail(err)
	}
	t.stop()
}

// drop gives up the membership, which the worker then makes anew.
func (t *term) drop(cause error) {
	t.lease.Fail(cause)
	t.abort(cause)
}

// refuse ends the term for a callback's error. One that may pass is met with a
// new term, which starts at the stored offset.
func (t *term) refuse(err error, doing string, passing bool) {
	if t.lease != nil && t.r.ctx.Err() == nil && (passing || t.lost() || superstream.Retryable(err)) {
		t.drop(err)
		return
	}
	t.fail(fmt.Errorf("%s: %w", doing, err))
}

// recoverable reports whether a failed use of the store is worth a new term.
func (t *term) recoverable(err error) bool {
	return t.lost() || superstream.Retryable(err) || errors.Is(err, ErrOwnershipLost) ||
		t.r.cfg.Store == nil && errors.As(err, new(*superstream.BrokerError))
}

func (t *term) run() {
	defer t.disown(notOwned(t.w.name))
	defer t.stop()
	held, err := t.open()
	switch {
	case err == nil:
	case t.intake.Err() != nil:
		return
	case t.lease != nil && t.recoverable(err):
		t.drop(err)
		return
	default:
		t.r.fail(fmt.Errorf("take partition %q: %w", t.w.name, err))
		return
	}

	t.ctx, t.cancel = context.WithCancelCause(held)
	closing, cancelClosing := context.WithCancelCause(held)
	defer cancelClosing(nil)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer t.disown(notOwned(t.w.name))
	helpers.Go(func() {
		<-t.intake.Done()
		if t.stopping.Store(true); retry.Sleep(t.owned, t.r.cfg.DrainTimeout) {
			t.cancel(ErrDrainTimeout)
		}
		if retry.Sleep(t.owned, closingTime) {
			cancelClosing(ErrDrainTimeout)
		}
	})
	if helpers.Go(t.supply); t.lease != nil {
		helpers.Go(t.showLife)
	}

	t.w.latest.Store(t)
	t.w.term.Store(t)
	t.announce(t.r.hooks.Assigned)
	if assigned := t.r.cfg.OnAssigned; assigned != nil {
		if err := guard(func() error { return assigned(t.ctx, t.event(t.handled.Load())) }); err != nil {
			t.refuse(err, fmt.Sprintf("take partition %q", t.w.name), false)
		}
	}
	go t.dispatch()
	t.commitWhileRunning()
	t.close(closing)
}

// open decides where to start. It returns the context that the store has
// given its claim.
func (t *term) open() (held context.Context, err error) {
	w := t.w
	from := resumePoint{next: w.start, reportGap: w.position.kind != atFirst, mustExist: w.position.relative()}
	if w.position.kind == atTime {
		from.notBefore = w.position.value
	}
	if held = t.owned; t.lease != nil {
		if err := t.storeBeacon(0); err != nil {
			t.drop(err)
			return nil, err
		}
		if previous := w.latest.Load(); previous != nil {
			select {
			case <-previous.dispatched: // A handler that ignores its context must not overlap with this process's next.
			case <-t.intake.Done():
				return nil, errStopped
			}
		}
		if held, err = t.resume(&from); err != nil {
			return nil, err
		}
	}
	t.handled.Store(from.next - 1)
	t.read.Store(from.next - 1)
	t.feed = newFeed(t, from)
	return held, nil
}

// resume claims the partition, and moves from to where the group has got to.
func (t *term) resume(from *resumePoint) (held context.Context, err error) {
	w, cfg, store := t.w, t.r.cfg, t.r.cfg.storeOn(t.lease.Conn)
	held = t.owned
	if fencing, ok := store.(FencingStore); ok {
		// The claim's context must outlive intake, and yet the claim must not hold up a stop.
		ctx, cancel := context.WithCancel(t.owned)
		stop := context.AfterFunc(t.intake, cancel)
		held, err = fencing.Claim(ctx, cfg.Group, w.name)
		if !stop() {
			return nil, errStopped
		}
		if err != nil {
			return nil, err
		}
	}
	ctx, cancel := conn.Either(held, t.intake)
	defer cancel()
	stored, ok, err := store.Load(ctx, cfg.Group, w.name)
	switch {
	case err != nil:
		return nil, err
	case ok:
		*from = resumePoint{next: max(stored, -1) + 1, reportGap: stored >= 0, mustExist: true}
		t.committed.Store(stored)
	case cfg.commits() && w.position.relative():
		// The next owner would take the position to mean a later message.
		if err := store.Save(ctx, cfg.Group, w.name, from.next-1); err != nil {
			return nil, err
		}
		fallthrough
	default:
		t.committed.Store(from.next - 1)
	}
	// What a lost term handled and could not commit need not be handled again,
	// unless the user may have been holding it back.
	if p := w.latest.Load(); p != nil && p.wasLost && cfg.commits() && cfg.Store == nil && cfg.BeforeCommit == nil && cfg.OnLost == nil {
		if handled := p.handled.Load(); handled >= from.next {
			*from = resumePoint{next: handled + 1, reportGap: true, mustExist: true, mark: p.feed.lastChunk()}
		}
	}
	return held, nil
}

// supply keeps the feed filled until intake ends.
func (t *term) supply() {
	var err error
	if t.lease == nil {
		err = t.w.keepFed(t.intake, t.feed)
	} else if err = t.feed.subscribe(t.intake, t.lease); err == nil {
		err = t.feed.tend(t.intake, t.lease)
	}
	switch {
	case t.intake.Err() != nil:
	case t.lease == nil || final(err):
		t.fail(err)
	default:
		t.drop(err)
	}
}

// close waits for the handlers, and hands the partition back.
func (t *term) close(ctx context.Context) {
	cfg, finished := t.r.cfg, t.awaitHandlers()
	if !finished && t.r.ctx.Err() != nil {
		t.r.fail(errs.Errorf(ErrDrainTimeout, "a handler of partition %q is still running after its context ended: have it obey its context", t.w.name))
	}
	revoked := !t.lost()
	var err error
	if revoked {
		err = t.tell(ctx, cfg.OnRevoked)
	}
	if revoked && err == nil && cfg.commits() {
		err = t.commit(ctx, t.handled.Load())
	}
	t.w.term.Store(nil)
	t.r.c.setParked(t.w, nil)
	t.feed.discard()
	t.wasLost = !revoked || err != nil
	switch {
	case !t.wasLost:
		t.w.complete = finished && t.reachedEnd
		t.announce(t.r.hooks.Revoked)
	case revoked:
		if t.r.ctx.Err() != nil || !t.recoverable(err) {
			t.r.fail(err)
		}
		t.drop(err)
		t.announce(t.r.hooks.Lost)
	default:
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTime)
		defer cancel()
		t.announce(t.r.hooks.Lost)
		t.fail(t.tell(ctx, cfg.OnLost))
	}
}

func (t *term) awaitHandlers() (finished bool) {
	select {
	case <-t.dispatched:
		return true
	case <-t.ctx.Done():
	}
	grace := time.NewTimer(handlerGrace)
	defer grace.Stop()
	select {
	case <-t.dispatched:
		return true
	case <-grace.C:
		t.r.pool.Log().Warn("a handler is ignoring its context", "partition", t.w.name)
		return false
	}
}

func (t *term) event(offset int64) superstream.PartitionEvent {
	return superstream.PartitionEvent{Stream: t.r.cfg.Stream, Partition: t.w.name, Group: t.r.cfg.Group, Offset: offset}
}

func (t *term) announce(hook func(superstream.PartitionEvent)) {
	if hook != nil {
		hook(t.event(t.handled.Load()))
	}
}

// tell calls a callback, if it is set. Its error is a panic.
func (t *term) tell(ctx context.Context, callback func(context.Context, superstream.PartitionEvent)) error {
	if callback == nil {
		return nil
	}
	return guard(func() error { callback(ctx, t.event(t.handled.Load())); return nil })
}
