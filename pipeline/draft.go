package pipeline

import (
	"context"
	"errors"
	"sync"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// minLarge is the least that counts as many outputs for one run.
const minLarge = 128 << 10

var errRunFailed = errors.New("the handler's run has failed, so its outputs are not sent")

// draft holds the outputs of one run of the handler, until that has succeeded.
type draft struct {
	share    int
	spare    *room.Room // the run's; drafts that grow past their share borrow from it
	borrowed int
	large    chan struct{} // the run's; one draft at a time may grow past that too
	isLarge  bool

	byRecord bool // outputs are numbered by their record, so the input is left out
	input    note.Input
	moved    bool
	entries  []byte
	watched  []watched
	prepared engine.Prepared
}

// watched is an output for a destination that has middleware.
type watched struct {
	by       *target
	observer engine.Observer // nil if none of that wants the result
}

// add takes the output that has an index among those for its destination.
func (d *draft) add(ctx context.Context, to *outlet, index int, msg *superstream.Message) error {
	if err := d.growTo(ctx, len(d.entries)+len(msg.Body)); err != nil {
		return err
	}
	msg.Sequence = firstSequence(d.input.Offset) + uint64(index)
	observer, err := to.preparer.Prepare(ctx, msg, to.routing, &d.prepared)
	if err != nil {
		return err
	}
	if len(to.To.Middleware) > 0 {
		d.watched = append(d.watched, watched{to.target, observer})
	}
	if len(d.entries) == 0 && !d.byRecord {
		d.entries = journal.AppendInput(d.entries, d.input, d.moved)
	}
	if d.entries = journal.AppendOutput(d.entries, to.id, &d.prepared); len(d.entries) > journal.MaxRun {
		return errs.Errorf(producer.ErrTooLarge, "one input's outputs are too large: a journal takes %d MiB of them: send fewer, or split the input in a pipeline that is Pure", journal.MaxRun>>20)
	}
	return nil
}

// growTo waits until the draft may have a size. Only one that has nothing more to wait for is large.
func (d *draft) growTo(ctx context.Context, size int) error {
	need := size - max(d.share, minLarge) - d.borrowed
	if need <= 0 || d.isLarge {
		return nil
	}
	if d.spare.TryTake(int64(need)) {
		d.borrowed += need
		return nil
	}
	select {
	case d.large <- struct{}{}:
		d.isLarge = true
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// reset ends a run. Outputs that are still watched have not reached the journal.
func (d *draft) reset() {
	for _, w := range d.watched {
		w.by.preparer.Abandon(w.observer, errRunFailed, false)
	}
	d.entries, d.watched = d.entries[:0], d.watched[:0]
	if limit := max(d.share, minLarge); cap(d.entries) > limit {
		d.entries, d.prepared = nil, engine.Prepared{}
	}
	if d.borrowed > 0 {
		d.spare.Give(d.borrowed)
		d.borrowed = 0
	}
	if d.isLarge {
		d.isLarge = false
		<-d.large
	}
}

// watchlist takes the watched outputs from the handler's goroutine to the journal's, in order.
type watchlist struct {
	mu    sync.Mutex
	queue []watched
}

// add comes before the outputs are appended to the journal.
func (l *watchlist) add(outputs []watched) {
	if len(outputs) > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.queue = append(l.queue, outputs...)
	}
}

// withdraw undoes add, and gives those that have not been abandoned meanwhile.
func (l *watchlist) withdraw(outputs []watched) []watched {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) < len(outputs) {
		return nil
	}
	l.queue = l.queue[:len(l.queue)-len(outputs)]
	return outputs
}

func (l *watchlist) next() (w watched) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w, l.queue[0], l.queue = l.queue[0], watched{}, l.queue[1:]
	return w
}

// abandon tells those that are left. The next owner sends the outputs that are in the journal.
func (l *watchlist) abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.queue {
		w.by.preparer.Abandon(w.observer, journal.ErrClosed, true)
	}
	l.queue = nil
}
