package dispatch

import (
	"context"
	"math"
	"sync"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/superstream"
)

// task is a message in the window.
type task struct {
	w       *window
	index   uint64
	one     []superstream.Delivery
	through int64      // is handled, once this and all before it are finished
	cost    fetch.Cost // goes back to the source then
	next    *task      // in the window
	state   taskState

	key     string // with Concurrency
	sameKey *task  // the key's next message
	trial   *trial // with Deferred, once it has failed
}

type taskState uint8

const (
	unfinished taskState = iota
	handled
	discarded
)

// window is deferred completion: the route on which messages finish later, and in
// any order. Its starter decides who calls the handler, and when.
//
// Invariants, under mu: the tasks from head to tail are in order of offset, and
// the one at head is unfinished. No task at or past limit starts.
type window struct {
	*Dispatcher
	starter starter
	wake    chan struct{} // a task has finished or failed, or a commit is due

	mu         sync.Mutex
	head, tail *task
	size       int
	active     int    // tasks that the starter has, and will come back with
	added      uint64 // the next task's index
	started    uint64 // the index after the highest that has started
	limit      uint64
	commitDue  bool
}

// starter gets a window's tasks to the handler.
type starter interface {
	// start takes a new task, on the dispatcher's goroutine.
	start(*task) error
	// tidy does what else must be done on that goroutine.
	tidy() error
	// hurry says that the dispatcher waits for tasks to finish, so none should be held back.
	hurry()
	// close returns once no task is active.
	close()
}

func newWindow(d *Dispatcher) *window {
	w := &window{Dispatcher: d, wake: make(chan struct{}, 1), limit: math.MaxUint64}
	switch {
	case d.cfg.Sink != nil:
		w.starter = d.cfg.Sink.join(w)
	case d.cfg.Deferred != nil:
		w.starter = &deferred{w: w, backoff: d.cfg.Policy.Backoff}
	default:
		w.starter = newKeyed(w)
	}
	return w
}

func (w *window) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *window) chores() <-chan struct{} { return w.wake }

func (w *window) hurry() { w.starter.hurry() }

func (w *window) tidy() error {
	w.mu.Lock()
	due := w.commitDue
	w.commitDue = false
	w.mu.Unlock()
	if due {
		if err := w.cfg.Commit(); err != nil {
			return err
		}
	}
	return w.starter.tidy()
}

// await does chores until cond, which is called with the lock held, is true.
func (w *window) await(ctx context.Context, cond func() bool, chores func() error) error {
	for {
		w.mu.Lock()
		ok := cond()
		w.mu.Unlock()
		if ok {
			return nil
		}
		w.hurry()
		select {
		case <-w.wake:
		case <-ctx.Done():
			return ErrStopped
		}
		if err := chores(); err != nil {
			return err
		}
	}
}

func (w *window) offer(b fetch.Batch) error {
	tasks := make([]task, len(b.Messages))
	for i := range tasks {
		t := &tasks[i]
		t.w, t.one, t.through = w, b.Messages[i:i+1:i+1], b.Messages[i].Offset
		if err := w.await(w.intake, func() bool { return w.add(t) }, w.tidy); err != nil {
			w.cfg.Quota.settle(0, len(tasks)-i)
			return err
		}
		if err := w.starter.start(t); err != nil {
			w.cfg.Quota.settle(0, len(tasks)-i-1)
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tail == nil {
		w.reach(b.Through)
		w.cfg.Source.Release(b.Cost)
	} else { // The newest task carries the rest of the batch.
		w.tail.through = b.Through
		w.tail.cost.Add(b.Cost)
	}
	return nil
}

// add puts t at the tail, if there is room. The lock is held.
func (w *window) add(t *task) bool {
	if w.size >= w.cfg.Window || w.stopping.Load() {
		return false
	}
	if w.tail == nil {
		w.head = t
	} else {
		w.tail.next = t
	}
	w.tail, t.index = t, w.added
	w.size++
	w.added++
	return true
}

// finish takes a task's end, and moves the offset over the finished tasks at the
// head. The lock is held.
func (w *window) finish(t *task, how verdict) {
	t.state = handled
	if how == discard {
		t.state = discarded
	}
	w.cfg.Quota.settle(1, 0)
	for t = w.head; t != nil && t.state != unfinished; t = w.head {
		w.pass(t.one[0].Offset, t.state == discarded)
		w.reach(t.through)
		w.cfg.Source.Release(t.cost)
		w.commitDue = w.count(1) || w.commitDue
		w.head, t.next, t.one = t.next, nil, nil
		w.size--
	}
	if w.head == nil {
		w.tail = nil
	}
}

func (w *window) flush() error {
	return w.await(w.intake, func() bool { return w.head == nil }, w.tidy)
}

func (w *window) close() {
	w.Stop()
	w.starter.close()
	w.mu.Lock()
	defer w.mu.Unlock()
	for t := w.head; t != nil; t = t.next {
		if t.state == unfinished {
			w.cfg.Quota.settle(0, 1)
		}
	}
	w.head, w.tail, w.limit = nil, nil, 0
}

// awaitIdle waits until no task is active, or ctx ends.
func (w *window) awaitIdle(ctx context.Context) {
	_ = w.await(ctx, func() bool { return w.active == 0 }, noChores) // What is left undone is not committed.
}

func noChores() error { return nil }
