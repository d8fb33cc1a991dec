package dispatch

import (
	"context"
	"slices"
	"time"
)

// inlet is the starter that queues a window's tasks for a sink. It holds at most two
// batches: one that is being written, and the next.
type inlet struct {
	s *Sink
	w *window

	// Guarded by the sink's lock.
	queue      []queued // until they are written or discarded
	bytes      int
	hurried    bool     // the dispatcher can do no more until some are
	busy       bool     // the writer is at work on some
	shut       bool     // no more will be written
	parked     *Failure // until the dispatcher has been resumed
	parkedLast int64    // the offset that ends the parked batch
}

// queued is a task that waits to be written.
type queued struct {
	*task
	since time.Duration // on the sink's clock
}

func (q queued) size() int { return len(q.one[0].Raw) }

func (in *inlet) start(t *task) error {
	s, w := in.s, in.w
	if w.cfg.Gate.Has(anyReason) && !w.cfg.Gate.Wait(w.intake, anyReason) {
		return ErrStopped
	}
	q := queued{t, time.Since(s.began)}
	s.mu.Lock()
	if in.shut {
		s.mu.Unlock()
		return ErrStopped
	}
	in.queue = append(in.queue, q)
	in.count(1, q.size())
	due, room := len(in.queue) == 1 || s.filled(s.messages, s.bytes) || w.cfg.Quota != nil, in.hasRoom()
	s.mu.Unlock()
	if due {
		s.signal()
	}
	if room {
		return nil
	}
	return in.await(w.intake, in.hasRoom, w.tidy)
}

// await is the window's, for a condition that needs the sink's lock.
func (in *inlet) await(ctx context.Context, cond func() bool, chores func() error) error {
	return in.w.await(ctx, func() bool {
		in.s.mu.Lock()
		defer in.s.mu.Unlock()
		return cond()
	}, chores)
}

func (in *inlet) hurry() {
	in.s.mu.Lock()
	defer in.s.mu.Unlock()
	in.hurried = len(in.queue) > 0
	in.s.signal()
}

// tidy parks the partition, if the writer has asked for that.
func (in *inlet) tidy() error {
	s := in.s
	s.mu.Lock()
	f, last, held := in.parked, in.parkedLast, len(in.queue)
	s.mu.Unlock()
	if f == nil {
		return nil
	}
	if _, err := in.w.park(f, last, held, false); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	in.parked, in.hurried = nil, true
	s.signal()
	return nil
}

// close has the queue written, for as long as the handler's context lasts. It then
// waits for a write that is under way, however long that takes.
func (in *inlet) close() {
	s, w := in.s, in.w
	_ = in.await(w.ctx, func() bool { return !in.writable() }, noChores) // What is left unwritten is not committed.
	s.mu.Lock()
	in.shut = true
	s.mu.Unlock()
	_ = in.await(context.WithoutCancel(w.ctx), func() bool { return !in.busy }, noChores) // It cannot fail.
	s.mu.Lock()
	defer s.mu.Unlock()
	in.count(-len(in.queue), -in.bytes)
	in.queue = nil
	s.inlets = slices.DeleteFunc(s.inlets, func(other *inlet) bool { return other == in })
	s.signal()
}

// finish takes the end of the first n messages. The inlet is busy.
func (in *inlet) finish(n int, how verdict) {
	s, w := in.s, in.w
	w.mu.Lock()
	defer w.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range in.queue[:n] {
		in.count(-1, -q.size())
		w.finish(q.task, how)
	}
	clear(in.queue[:n])
	in.queue, in.hurried = in.queue[n:], false
}

// fail ends the dispatcher with err, and has nothing more of it written.
func (in *inlet) fail(err error) {
	in.s.mu.Lock()
	in.shut = true
	in.s.mu.Unlock()
	in.w.fail(err)
}

// The methods from here on need the sink's lock.

func (in *inlet) count(messages, bytes int) {
	in.bytes, in.s.messages, in.s.bytes = in.bytes+bytes, in.s.messages+messages, in.s.bytes+bytes
}

func (in *inlet) hasRoom() bool { return !in.s.filled(len(in.queue)/2, in.bytes/2) }

func (in *inlet) writable() bool {
	return len(in.queue) > 0 && !in.shut && in.parked == nil && in.w.ctx.Err() == nil
}
