package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
)

// minShare is the least of the buffer that a source partition's journal has.
const minShare = 16 << 10

// journalled is a stage whose outputs reach its sender through the journal.
type journalled struct {
	*stage
	journal   *journal.Journal
	watchlist watchlist
	stuck     atomic.Pointer[error] // why an output cannot be sent yet

	// The handler's own.
	draft   draft
	begun   bool
	found   note.Input // the last that former owners have accounted for, until a later one comes
	intact  bool       // the source still has that one
	latest  note.Input // the last that has been met
	reached note.Input // the last that the journal has been given
}

func newJournalled(s *stage, partitions int) *journalled {
	// The journals have half of the buffer, and hold each byte twice on its way.
	share := min(max(s.destinations[0].To.BufferBytes/4/partitions, minShare), journal.MaxShare)
	j := &journalled{stage: s, draft: draft{share: share, large: s.large, spare: s.spare, byRecord: s.plan != nil}}
	s.out.draft = &j.draft
	j.journal = journal.New(journal.Config{
		Of: s.journalOf(), Cluster: s.cluster, Share: share,
		Added: !slices.Contains(s.original, s.partition),
		Apply: j.apply, Settle: s.flush,
	})
	return j
}

// Begin implements access.Watcher.
func (j *journalled) Begin(t access.Term) {
	j.stage.Begin(t)
	j.journal.Start(func(err error) { t.Fail(fmt.Errorf("partition %q: %w", j.partition, err)) })
}

// Handle implements consumer.Processor.
func (j *journalled) Handle(ctx context.Context, d *superstream.Delivery) error {
	isNew, err := j.enter(ctx, d)
	if err != nil {
		return j.excuse(ctx, err)
	}
	if !isNew || j.reached == j.latest { // Middleware can call again after a run has succeeded.
		return nil
	}
	defer j.draft.reset()
	if err := j.call(ctx, d, j.handle); err != nil {
		return err
	}
	if err := j.commit(ctx); err != nil {
		return j.excuse(ctx, err)
	}
	return nil
}

// SendDeadLetter implements access.DeadLetterSender.
func (j *journalled) SendDeadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) error {
	isNew, err := j.enter(ctx, d)
	for backoff := journal.Backoff(); journal.Passing(err) && backoff.Wait(ctx); {
		isNew, err = j.enter(ctx, d)
	}
	if err != nil || !isNew {
		return err
	}
	defer j.draft.reset()
	if err := j.draft.add(ctx, j.outlets[len(j.outlets)-1], 0, &letter); err != nil {
		return err
	}
	return j.commit(ctx)
}

// enter starts the draft for an input, and reports whether no former owner has accounted for it.
func (j *journalled) enter(ctx context.Context, d *superstream.Delivery) (isNew bool, err error) {
	if !j.begun {
		if err := j.catchUp(ctx, d); err != nil {
			return false, err
		}
		j.begun = true
	}
	in, moved := j.meet(d)
	j.draft.input, j.draft.moved = in, j.draft.moved || moved
	// A source that has lost its end gives the same offsets out again, under a new leader.
	if in.Offset <= j.found.Offset && (j.intact || in.Epoch <= j.found.Epoch && in.Millis <= j.found.Millis) {
		return false, nil
	}
	j.found.Offset, j.latest = -1, in
	return true, nil
}

// catchUp waits until what former owners have left is stored, and finds where they got to.
func (j *journalled) catchUp(ctx context.Context, first *superstream.Delivery) error {
	head, err := j.journal.Found(ctx)
	if j.found = head.Reached; err == nil && first.Offset <= j.found.Offset {
		j.intact, err = j.remains(ctx, j.found)
	}
	if err == nil && head.Salt == 0 {
		head.Salt, err = j.findSalt(ctx, first)
	}
	if err != nil {
		return err
	}
	return j.journal.Bind(ctx, head.Salt)
}

// commit gives the draft to the journal.
func (j *journalled) commit(ctx context.Context) error {
	d := &j.draft
	j.watchlist.add(d.watched)
	if err := j.journal.Append(ctx, d.entries, d.input); err != nil {
		d.watched = j.watchlist.withdraw(d.watched)
		return err
	}
	j.reached, d.moved, d.watched = d.input, d.moved && len(d.entries) == 0, d.watched[:0]
	if d.isLarge || d.borrowed > 0 {
		_ = j.journal.Drain(ctx) // Another large draft must wait for the memory. The next call meets any error.
	}
	return nil
}

// apply sends an entry of the journal on.
func (j *journalled) apply(ctx context.Context, salt int64, e *journal.Entry, own bool) error {
	if e.Kind == journal.Input {
		j.begin(salt, e.Input, e.Moved)
		return nil
	}
	i := slices.IndexFunc(j.outlets, func(o *outlet) bool { return o.id == e.Destination })
	if i < 0 {
		return errs.Invalid("the journal has outputs for a destination or a dead-letter stream that the pipeline no longer has: run it with that once more, and stop it cleanly before you remove or rename one")
	}
	var w watched
	to := j.outlets[i]
	if own && len(to.To.Middleware) > 0 {
		w = j.watchlist.next()
	}
	err := to.sendPrepared(ctx, &e.Message, w.observer)
	if err == nil {
		return nil
	}
	defer j.stuck.Store(nil)
	for backoff := journal.Backoff(); journal.Passing(err) && !to.failed(); err = to.sendPrepared(ctx, &e.Message, w.observer) {
		if j.stuck.Store(new(fmt.Errorf("destination %q: %w", to.Name, err))); !backoff.Wait(ctx) {
			break
		}
	}
	if err != nil {
		to.preparer.Abandon(w.observer, err, true)
		return fmt.Errorf("destination %q: %w", to.Name, err)
	}
	return nil
}

// Flush implements consumer.Processor.
func (j *journalled) Flush(ctx context.Context, offset int64) error {
	if _, err := j.journal.Found(ctx); err != nil {
		return err
	}
	if j.latest != j.reached && j.latest.Offset <= offset { // It was skipped, and no former owner may send its outputs now.
		if err := j.journal.Append(ctx, nil, j.latest); err != nil {
			return err
		}
		j.reached = j.latest
	}
	return j.journal.Sync(ctx)
}

// Close implements consumer.Processor.
func (j *journalled) Close(ctx context.Context) {
	j.journal.Stop()
	j.close(ctx) // The journal's reader may be waiting for an outlet whose keeper is flushing.
	j.journal.Close()
	j.watchlist.abandon()
}

func (j *journalled) trouble() error {
	if err := j.stuck.Load(); err != nil {
		return *err
	}
	return cmp.Or(j.sender.trouble(), j.journal.Trouble())
}
