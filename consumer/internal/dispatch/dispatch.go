// Package dispatch turns batches into calls of a handler: one at a time, in
// parallel by key, with completion deferred, or gathered for a sink. It applies the
// failure policy, and knows the lowest offset that is unfinished. It knows nothing
// of the broker.
package dispatch

import (
	"context"
	"errors"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// readAhead is how many messages are parsed ahead of a handler that takes one at
// a time: enough to spread the cost of a batch, and few enough to stay in cache.
const readAhead = 128

// ErrStopped is work that was left undone because dispatching is ending.
var ErrStopped = errors.New("stopped")

// Source gives a partition's batches. A fetch.Reader is one.
type Source interface {
	Arrived() <-chan struct{}
	Ready() bool
	Ended() bool
	Full() bool
	Next(limit int) (fetch.Batch, error)
	View(v *fetch.View, limit int) bool
	Pass(*fetch.View) (fetch.Batch, int)
	Release(fetch.Cost)
}

// BatchFunc is user code that takes several messages.
type BatchFunc = func(context.Context, []superstream.Delivery) error

// Handler is user code. Exactly one of Each, Batch, Deferred and Sink is set.
type Handler struct {
	Each  func(context.Context, *superstream.Delivery) error
	Batch BatchFunc
	// Walk, if set, is a faster Batch, for the first try at ordinary messages.
	Walk func(context.Context, *fetch.View) error
	// Deferred has finished with a message when it has returned nil and called done.
	Deferred func(ctx context.Context, d *superstream.Delivery, done func(error)) error
	// Sink is shared by the dispatchers of a run.
	Sink *Sink
	// Relay, if set, runs the calls of Each on another goroutine. It returns false
	// if ctx ends before work starts.
	Relay func(ctx context.Context, work func()) bool
}

// Defers reports whether messages are finished after the dispatcher has moved on.
func (h *Handler) Defers() bool { return h.Deferred != nil || h.Sink != nil }

// Config describes a dispatcher.
type Config struct {
	Partition string
	Handler
	Policy Policy
	Source Source
	Gate   *Gate
	Quota  *Quota
	// After is the last offset that was done with before.
	After     int64
	BatchSize int
	// Concurrency above 1 runs that many calls of Each, with one for each KeyOf.
	Concurrency int
	KeyOf       func(*superstream.Delivery) string
	// Window is how many messages may lie between the oldest unfinished one and
	// the newest, with Concurrency or a handler that Defers.
	Window int
	// Commit is called after each CommitEvery messages. Its error ends dispatching.
	CommitEvery int
	Commit      func() error
	OnGap       func(context.Context, fetch.Gap)
	// AwaitBarrier waits until the message that carries a barrier may be handled.
	AwaitBarrier func(context.Context, []byte) error
	// Enter, if set, waits until a message may be handled that is the first, or follows a gap.
	// Reading began at start.
	Enter func(ctx context.Context, start, offset int64) error
	// Due, if set, says when a message may be handled. A batch waits for all of its messages.
	Due func(*superstream.Delivery) (time.Time, error)
	// OnHandled, if set, is told of each run of messages that has gone to the handler.
	OnHandled func(messages int, took time.Duration)
	// OnFailed, if set, is told Run's error while Run still waits for other calls
	// of the handler, so that their time can be limited.
	OnFailed func(error)
}

// Dispatcher takes one stretch of a partition to the handler.
//
// Invariant: every message up to handled is done with, and handled <= read.
type Dispatcher struct {
	cfg        Config
	ctx        context.Context // the handler's
	intake     context.Context // ends when no more messages are wanted
	stopIntake context.CancelFunc
	stopping   atomic.Bool // intake has ended; cheap enough to read for every message

	read, handled atomic.Int64
	calls         atomic.Int64 // of the handler, that have not finished
	failing       atomic.Pointer[Failure]
	discards      atomic.Pointer[discards]
	lot           lot

	// For whoever moves handled: the one goroutine, or the holder of the window's lock.
	accepted    int64 // the last message that the handler finished
	uncommitted int

	entered    bool // a message has been taken since the start, or the last gap
	view       fetch.View
	walkFailed error // Walk's error, for the batch that comes next

	failed sync.Once
	err    error
}

// discards is a run of skipped, dead-lettered or unselected messages, with no other between them.
type discards struct{ after, through int64 }

// New returns a dispatcher whose handler gets ctx. It stops when ctx or intake ends.
func New(ctx, intake context.Context, cfg Config) *Dispatcher {
	d := &Dispatcher{cfg: cfg, ctx: ctx, accepted: cfg.After}
	d.intake, d.stopIntake = context.WithCancel(intake)
	d.read.Store(cfg.After)
	d.handled.Store(cfg.After)
	return d
}

// Stop has the dispatcher start no more messages, and finish those in hand.
func (d *Dispatcher) Stop() {
	d.stopping.Store(true)
	d.stopIntake()
}

// fail stops the dispatcher, whose Run returns the first cause.
func (d *Dispatcher) fail(err error) {
	first := false
	if !errors.Is(err, ErrStopped) {
		d.failed.Do(func() { d.err, first = err, true })
	}
	d.Stop()
	if first && d.overlaps() && d.cfg.OnFailed != nil {
		d.cfg.OnFailed(err)
	}
}

// overlaps reports whether several messages can be unfinished at once.
func (d *Dispatcher) overlaps() bool { return d.cfg.Concurrency > 1 || d.cfg.Defers() }

// Handled is the last offset before the lowest unfinished message.
func (d *Dispatcher) Handled() int64 { return d.handled.Load() }

// Read is the last offset that has been taken from the source.
func (d *Dispatcher) Read() int64 { return d.read.Load() }

// Busy reports whether the handler is at work on a message.
func (d *Dispatcher) Busy() bool { return d.calls.Load() > 0 }

// Failing is the failure that is being retried or is parked, if there is one.
func (d *Dispatcher) Failing() *Failure {
	if f := d.failing.Load(); f != nil && f.Offset > d.Handled() {
		return f
	}
	return nil
}

// Extend moves an offset that the user commits over the discarded messages that
// come straight after it, which the user cannot commit, never having finished them.
func (d *Dispatcher) Extend(offset int64) int64 {
	if run := d.discards.Load(); run != nil && offset >= run.after {
		return max(offset, run.through)
	}
	return offset
}

// pass moves handled over a message.
func (d *Dispatcher) pass(offset int64, discarded bool) {
	if discarded {
		d.discards.Store(&discards{d.accepted, offset})
	} else {
		d.accepted = offset
	}
	d.handled.Store(offset)
}

// reach moves handled on to an offset, over messages that the handler was not given.
func (d *Dispatcher) reach(offset int64) {
	if offset > d.Handled() {
		d.pass(offset, true)
	}
}

// count reports whether a commit is due after n more messages.
func (d *Dispatcher) count(n int) bool {
	d.uncommitted += n
	due := d.cfg.CommitEvery > 0 && d.uncommitted >= d.cfg.CommitEvery
	if due {
		d.uncommitted = 0
	}
	return due
}

// route is a way for messages to reach the handler.
type route interface {
	// offer takes a batch. It settles the batch's quota, and releases its cost.
	offer(fetch.Batch) error
	// chores has a value when tidy has work, which is the dispatcher's own to do.
	chores() <-chan struct{}
	tidy() error
	// hurry says that nothing more will be offered until some of it is handled.
	hurry()
	// flush waits until all that was offered is handled.
	flush() error
	// close waits until no handler is running.
	close()
}

// Run calls the handler until it is stopped or fails, and returns once no call is
// running. It returns nil only at the source's end.
func (d *Dispatcher) Run() error {
	defer d.Stop()
	defer context.AfterFunc(d.intake, d.Stop)()
	defer context.AfterFunc(d.ctx, d.Stop)()
	var r route = serial{d}
	if d.overlaps() {
		r = newWindow(d)
	}
	err := func() (err error) {
		defer r.close()
		err = errs.Guard(func() error { return d.pump(r) })
		if err != nil {
			d.fail(err)
		}
		return err
	}()
	d.failed.Do(func() { d.err = err })
	return d.err
}

func (d *Dispatcher) pump(r route) error {
	source, size := d.cfg.Source, readAhead
	if d.cfg.Batch != nil {
		size = d.cfg.BatchSize
	} else if d.cfg.Quota != nil { // A partition that pauses must not sit on the others' quota.
		size = 1
	}
	for !source.Ended() {
		if err := r.tidy(); err != nil {
			return err
		}
		if !source.Ready() {
			if d.cfg.Sink != nil && source.Full() {
				r.hurry()
			}
			select {
			case <-source.Arrived():
			case <-r.chores():
			case <-d.intake.Done():
				return ErrStopped
			}
			continue
		}
		if !d.cfg.Gate.Wait(d.intake, anyReason) {
			return ErrStopped
		}
		room := d.cfg.Quota.take(d.intake, size, r.chores())
		if room == 0 {
			if d.intake.Err() != nil {
				return ErrStopped
			}
			continue
		}
		var began time.Time
		if d.cfg.OnHandled != nil {
			began = time.Now()
		}
		if d.cfg.Walk != nil && d.entered && d.cfg.Quota == nil && d.walkFailed == nil && source.View(&d.view, room) {
			if err := d.walk(began); err != nil {
				return err
			}
			continue
		}
		b, err := source.Next(room)
		if b.Malformed != nil {
			d.cfg.Quota.settle(0, room)
		} else {
			d.cfg.Quota.settle(0, room-len(b.Messages))
		}
		if err == nil && d.cfg.Due != nil {
			err = d.awaitDue(b, r)
			began = time.Now()
		}
		if err == nil {
			err = d.take(b, r)
			d.tell(d.given(b, err), began)
		}
		if err != nil {
			return err
		}
	}
	return r.flush()
}

// awaitDue holds a batch back. No handler has it yet, so a stop does not wait.
func (d *Dispatcher) awaitDue(b fetch.Batch, r route) error {
	for i := range b.Messages {
		due, err := d.cfg.Due(&b.Messages[i])
		for err == nil && time.Now().Before(due) {
			select {
			case <-time.After(time.Until(due)):
			case <-r.chores():
				err = r.tidy()
			case <-d.intake.Done():
				err = ErrStopped
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// given counts the messages of a batch that has been taken, with a result.
func (d *Dispatcher) given(b fetch.Batch, result error) int {
	if result == nil {
		return len(b.Messages)
	}
	return sort.Search(len(b.Messages), func(i int) bool { return b.Messages[i].Offset > d.Handled() })
}

func (d *Dispatcher) tell(messages int, began time.Time) {
	if d.cfg.OnHandled != nil && messages > 0 {
		d.cfg.OnHandled(messages, time.Since(began))
	}
}

// enter is done with all before a message, which another partition may be waiting for, and
// then waits for the barriers that it has not seen.
func (d *Dispatcher) enter(offset int64, r route) error {
	d.entered = true
	if d.cfg.Enter == nil {
		return nil
	}
	if err := r.flush(); err != nil {
		return err
	}
	d.read.Store(offset - 1)
	d.handled.Store(offset - 1)
	return d.cfg.Enter(d.intake, d.cfg.After+1, offset)
}

// take deals with a gap, a barrier or a malformed message in its place in the order.
func (d *Dispatcher) take(b fetch.Batch, r route) error {
	if !d.entered && len(b.Messages) > 0 {
		if err := d.enter(b.Messages[0].Offset, r); err != nil {
			return err
		}
	}
	if b.Gap == nil && b.Malformed == nil && b.Barrier == nil {
		d.read.Store(b.Through)
		return r.offer(b)
	}
	if err := r.flush(); err != nil {
		return err
	}
	if b.Barrier != nil {
		return d.cfg.AwaitBarrier(d.intake, b.Barrier)
	}
	if b.Gap != nil {
		d.cfg.OnGap(d.ctx, *b.Gap)
		d.entered = false
		d.read.Store(b.Through)
		d.handled.Store(b.Through)
		return nil
	}
	malformed := errs.Errorf(ErrBadMessage, "%w", b.Malformed)
	if _, err := d.settle(b.Messages, attempt{}, malformed, func() error { return malformed }); err != nil {
		return err
	}
	d.read.Store(b.Through)
	d.pass(b.Through, true)
	return nil
}

// call is one call of the handler, with a panic as its error.
func (d *Dispatcher) call(batch []superstream.Delivery) error {
	d.calls.Add(1)
	defer d.calls.Add(-1)
	return errs.Guard(func() error {
		if d.cfg.Batch != nil {
			return d.cfg.Batch(d.ctx, batch)
		}
		return d.cfg.Each(d.ctx, &batch[0])
	})
}
