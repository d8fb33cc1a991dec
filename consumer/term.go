package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
	"github.com/warren/warren/superstream"
)

const (
	// windowFactor is how many messages, for each of Concurrency's handlers, may lie
	// between the oldest unfinished one and the newest. It bounds memory, and what is
	// handled again after a crash.
	windowFactor = 16
	// deferredCost is what tracking a deferred message takes. A partition may have as
	// many as that makes of its share of the buffer, and at least minDeferred.
	deferredCost, minDeferred = 320, 64
)

// errPassing marks a callback's error that a new term may not meet.
var errPassing = errors.New("passing")

// term is one stretch of owning a partition. Its methods are the work of the loop's
// tasks and helpers. They change no phase, and report by their results and by events.
type term struct {
	*run
	p      *partition
	bounds *bounds

	owned      context.Context // a commit is possible
	disown     context.CancelCauseFunc
	intake     context.Context // more messages are wanted
	stopIntake context.CancelFunc
	assigned   atomic.Bool // from OnAssigned to OnRevoked's commit, or until OnLost

	// Set by open.
	held       context.Context // owned, with the values of the store's token
	handling   context.Context // the handler's
	cancel     context.CancelCauseFunc
	processing *processing // nil unless the run has an opener
	unnoted    bool        // as in access.Term
	feed       *fetch.Feed
	dispatcher *dispatch.Dispatcher
	dispatched chan struct{} // closed when no handler is running or will

	committed, attempted atomic.Int64
	uncommitted          atomic.Bool   // Status has a failed commit's error
	committing           chan struct{} // a lock that can be given up on
	commitDue            chan struct{} // asks for a commit ahead of the clock
	unflushed            error         // BeforeCommit's error, after which nothing is committed; guarded by committing

	mirror mirror

	reachedEnd, wasLost bool // the loop's
}

func newTerm(r *run, p *partition, b *bounds) *term {
	t := &term{run: r, p: p, bounds: b, committing: make(chan struct{}, 1), commitDue: make(chan struct{}, 1), dispatched: make(chan struct{})}
	t.owned, t.disown = context.WithCancelCause(context.WithoutCancel(r.ctx))
	t.intake, t.stopIntake = context.WithCancel(r.ctx)
	return t
}

// lose ends the term without a commit. The handler's context ends before intake does, since
// the end of intake alone has the dispatcher finish the messages that it holds.
func (t *term) lose(cause error) {
	t.disown(cause)
	t.stopIntake()
}

// open decides where to start, and makes the feed and the dispatcher.
func (t *term) open(begun bool, previous *term) error {
	cfg, position := t.cfg, t.p.position
	from := fetch.Start{Next: t.bounds.start, NotBefore: t.bounds.notBefore, ReportGap: position != First() || t.bounds.agreed, MustExist: position.relative()}
	t.held = t.owned
	t.committed.Store(-1)
	if cfg.Group == "" {
		from.Mark = t.bounds.mark // A group's tracker recognises the stream.
	} else {
		err := t.resume(&from, begun, previous)
		if t.intake.Err() != nil && err != nil {
			return dispatch.ErrStopped
		}
		if err != nil {
			return fmt.Errorf("take partition %q: %w", t.p.name, err)
		}
	}
	t.attempted.Store(t.committed.Load())

	h, window := t.handler, windowFactor*cfg.Concurrency
	if h.Defers() {
		window = max(int(t.share.Load())/deferredCost, minDeferred)
	}
	t.handling, t.cancel = context.WithCancelCause(t.held)
	var watcher access.Watcher
	if t.opener != nil {
		t.processing = newProcessing()
		h, watcher = wrap(dispatch.Handler{Each: t.processing.handle}, cfg.Middleware), t.processing
	}
	t.feed = fetch.New(fetch.Config{
		Partition: t.p.name, Share: &t.share, Key: cfg.keyFinder(), Filter: t.filter, Match: cfg.Match, Group: cfg.Group, End: t.bounds.end, Passed: t.passed,
		Watcher: watcher, Taken: func(bytes int) { t.pool.Ballast.Taken(bytes, cfg.BufferBytes) },
		Reuse: t.inPlace || cfg.ReuseBuffers && cfg.Concurrency <= 1 && !h.Defers(), Spanning: h.Batch != nil && !t.inPlace && t.retriesOf == "",
	}, from)
	t.dispatcher = dispatch.New(t.handling, t.intake, dispatch.Config{
		Partition: t.p.name, Handler: h, Policy: t.policy(), Source: t.feed.Reader(), Gate: &t.p.gate, Quota: t.quota,
		After: from.Next - 1, BatchSize: cfg.BatchSize, Concurrency: cfg.Concurrency, KeyOf: cfg.keyOf, Window: window,
		CommitEvery: cfg.CommitEvery, Commit: t.commitAutomatically, OnGap: t.reportGap, AwaitBarrier: t.awaitBarrier, Enter: t.enter, OnHandled: t.handledHook(), Due: t.dueHook(),
		OnFailed: func(err error) { t.p.post(termFailed{t, err}) },
	})
	return nil
}

// resume fences the partition in the store, and moves from to where the group has got to.
func (t *term) resume(from *fetch.Start, begun bool, previous *term) error {
	cfg, p := t.cfg, t.p
	if previous != nil {
		select {
		case <-previous.dispatched: // A handler that ignores its context must not overlap with this process's next.
		case <-t.intake.Done():
			return dispatch.ErrStopped
		}
	}
	if err := untilAvailable(t.intake, t.run, p, t, t.fence); err != nil {
		return err
	}
	ctx, cancel := conn.Either(t.held, t.intake)
	defer cancel()
	revived, err := t.revive(ctx)
	if err != nil {
		return err
	}
	offset, stored, err := load(ctx, t.run, p, t)
	stored, begun = stored && (!revived || cfg.Store != nil || t.retriesOf != ""), begun && !revived
	if err == nil && cfg.Store != nil {
		err = t.checkOrigin(t.intake, offset, stored)
	}
	if err == nil && stored && cfg.Store == nil && t.opener != nil {
		err = t.checkBookmark(ctx, offset)
	}
	var outrun bool
	if err == nil && !stored && begun && !t.bounds.ahead && !t.bounds.agreed {
		outrun, err = t.outrun(ctx)
	}
	switch {
	case err != nil:
	case stored && offset == from.Next-1:
		from.ReportGap, from.MustExist = true, true
	case stored:
		*from = fetch.Start{Next: max(offset, -1) + 1, ReportGap: true, MustExist: true}
	case outrun:
		*from = fetch.Start{ReportGap: true}
	case t.bounds.pinned:
		err = untilAvailable(ctx, t.run, p, t, func() error { return t.store(ctx, from.Next-1) })
		stored = true
	}
	t.committed.Store(from.Next - 1)
	if err == nil {
		err = t.openBookmark(ctx, stored)
	}

	// What a lost term handled and could not commit need not be handled again, unless
	// the user may have been holding it back.
	if previous != nil && previous.wasLost && cfg.commits() && cfg.Store == nil && cfg.BeforeCommit == nil && t.opener == nil {
		if handled := previous.dispatcher.Handled(); handled >= from.Next {
			*from = fetch.Start{Next: handled + 1, ReportGap: true, MustExist: true}
		}
	}
	return err
}

// outrun reports whether retention has removed messages ahead of a group that has been in
// the partition, and has no offset there. A Store may just have been emptied, so there it
// takes a bookmark at the very start.
func (t *term) outrun(ctx context.Context) (outrun bool, err error) {
	err = t.p.tracker.Insist(ctx, func(ctx context.Context, a *conn.Attachment) error {
		stats, err := a.Stats(ctx, t.p.name)
		if outrun = stats.First > 0; err != nil || !outrun || t.cfg.Store == nil {
			return err
		}
		bookmark, _, err := a.QueryOffset(ctx, note.Bookmark(t.cfg.Group), t.p.name)
		outrun = progress.Parse(bookmark) == progress.Place{Exists: true, InStore: true, Offset: -1}
		return err
	})
	return outrun, err
}

// fence shuts out former owners, if the store can.
func (t *term) fence() error {
	fencing, ok := t.cfg.Store.(FencingStore)
	if !ok {
		return nil
	}
	// The token's context must outlive intake, and yet fencing must not hold up a stop.
	ctx, cancel := context.WithCancel(t.owned)
	stop := context.AfterFunc(t.intake, cancel)
	held, err := fencing.Claim(ctx, t.cfg.Group, t.p.name)
	if !stop() {
		return dispatch.ErrStopped
	}
	if err != nil {
		cancel()
		return err
	}
	t.held = held
	return nil
}

// supply keeps the feed filled until intake ends, over one attachment after another.
func (t *term) supply() {
	recovery := conn.Recovery{
		Pool: t.pool, Stream: t.p.name, Role: conn.Consuming, Index: t.p.index, Persist: t.p.late || t.cfg.Group != "",
		Failed: func(err error) { t.p.post(troubled{readerPart, t, err}) },
	}
	err := recovery.Keep(t.intake, func(a *conn.Attachment) error {
		if t.filter != nil {
			if err := a.Require(wire.Publish, 2, "filtering", "3.13"); err != nil {
				return errs.Final(err)
			}
		}
		return t.feed.Attach(t.intake, fetch.On(a))
	}, func(a *conn.Attachment) error {
		t.p.post(troubled{part: readerPart, term: t})
		return t.feed.Tend(t.intake, fetch.On(a))
	})
	if t.intake.Err() == nil {
		t.p.post(termFailed{t, err})
	}
}

// handle announces the term, and runs the handler.
func (t *term) handle() (err error) {
	defer close(t.dispatched)
	defer func() { err = cmp.Or(err, t.finishProcessor(t.handling)) }()
	t.announce(t.hooks.Assigned)
	if err := errs.Guard(t.begin); err != nil {
		return t.refusal(fmt.Errorf("take partition %q: %w", t.p.name, err))
	}
	if err := t.dispatcher.Run(); err != nil || t.processing == nil {
		return err
	}
	if finisher, ok := t.processing.processor.(access.Finisher); ok {
		return finisher.Finish(t.handling)
	}
	return nil
}

// begin runs the user's code that comes before the first message.
func (t *term) begin() (err error) {
	if t.cfg.OnAssigned != nil {
		err = t.cfg.OnAssigned(t.handling, t.progress())
	}
	if err == nil && t.processing != nil {
		err = t.processing.open(t.handling, t.opener, t.progress())
	}
	if err == nil && t.processing != nil && t.processing.watcher == nil && t.cfg.Group == "" { // Warren's own keep their place themselves.
		err = invalid("Group is empty, and a processor is flushed only for a group's commits: name one")
	}
	if err == nil && t.processing != nil {
		t.processing.Begin(access.Term{
			Unnoted: t.unnoted, Fail: func(err error) { t.p.post(termFailed{t, err}) }, Cancel: t.cancel, Intake: t.intake, Stopped: dispatch.ErrStopped,
			Handled: t.dispatcher.Handled, Received: t.feed.Received, ReadFor: t.feed.ReadFor,
		})
	}
	return err
}

func (t *term) finishProcessor(ctx context.Context) error {
	if t.processing == nil {
		return nil
	}
	return t.processing.finish(ctx)
}

// refusal marks a callback's error if it may pass.
func (t *term) refusal(err error) error {
	if t.handling.Err() != nil || errs.Retryable(err) {
		return errs.Errorf(errPassing, "%w", err)
	}
	return err
}

// close hands the partition back, within a time limit. It is where a hand-over commits.
func (t *term) close(limit time.Duration) (err error) {
	defer t.feed.Discard()
	defer t.assigned.Store(false)
	if t.owned.Err() != nil {
		t.assigned.Store(false)
		t.announce(t.hooks.Lost)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.held), closingTime)
		defer cancel()
		return cmp.Or(t.finishProcessor(t.owned), t.tell(ctx, t.cfg.OnLost))
	}
	ctx, cancel := context.WithTimeoutCause(t.held, limit, ErrDrainTimeout)
	defer cancel()
	defer func() { err = cmp.Or(err, t.finishProcessor(ctx)) }()
	err = t.tell(ctx, t.cfg.OnRevoked)
	if err == nil && t.cfg.Group != "" {
		err = t.commit(ctx, t.committable())
	}
	if err == nil && t.cfg.Store != nil {
		if t.cfg.ManualCommit {
			_ = t.audit(ctx) // It reads what the handler has stored. The next owner finds what is wrong.
		}
		t.followStore(t.owned)
	}
	t.assigned.Store(false)
	switch {
	case err == nil:
		t.announce(t.hooks.Revoked)
		return nil
	case ctx.Err() != nil || errs.Retryable(err):
		err = errs.Errorf(errPassing, "%w", err)
	}
	t.announce(t.hooks.Lost)
	return err
}

// describe tells a seat how the term stands.
func (t *term) describe(at *sac.Moment) {
	at.Committed, at.Attempted = t.committed.Load(), t.attempted.Load()
	at.Busy, at.Behind = t.dispatcher.Busy(), t.dispatcher.Handled() > at.Committed || t.feed.Buffered() > 0
}

func (t *term) reportGap(ctx context.Context, gap fetch.Gap) {
	t.log.Warn("retention removed unread messages", "partition", t.p.name, "first", gap.First, "last", gap.Last)
	if t.cfg.OnGap != nil {
		t.cfg.OnGap(ctx, Gap{Partition: t.p.name, First: gap.First, Last: gap.Last})
	}
}

func (t *term) handledHook() func(int, time.Duration) {
	hook := t.hooks.Handled
	if hook == nil {
		return nil
	}
	return func(messages int, took time.Duration) {
		hook(superstream.HandledEvent{Stream: t.cfg.Stream, Partition: t.p.name, Group: t.cfg.Group, Messages: messages, Duration: took})
	}
}

func (t *term) progress() superstream.PartitionEvent {
	return t.event(t.p.name, t.dispatcher.Handled())
}

func (t *term) announce(hook func(superstream.PartitionEvent)) {
	if hook != nil {
		hook(t.progress())
	}
}

// tell calls a callback, if it is set. Its error is a panic.
func (t *term) tell(ctx context.Context, callback func(context.Context, superstream.PartitionEvent)) error {
	if callback == nil {
		return nil
	}
	return errs.Guard(func() error { callback(ctx, t.progress()); return nil })
}
