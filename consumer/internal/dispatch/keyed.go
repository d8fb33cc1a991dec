package dispatch

import (
	"context"
	"errors"
	"sync"

	"github.com/warren/warren/internal/errs"
)

// ErrGoexit is the error of a goroutine that user code ended.
var ErrGoexit = errors.New("the handler called runtime.Goexit")

// keyed runs handlers in parallel, each key in order.
//
// Invariant, under the window's lock: a key has at most one active task, its oldest.
type keyed struct {
	w       *window
	ready   chan *task // has room for the whole window
	workers sync.WaitGroup
	newest  map[string]*task
}

func newKeyed(w *window) *keyed {
	k := &keyed{w: w, ready: make(chan *task, w.cfg.Window), newest: map[string]*task{}}
	for range w.cfg.Concurrency {
		k.workers.Go(k.work)
	}
	return k
}

func (k *keyed) start(t *task) error {
	t.key = k.w.cfg.KeyOf(&t.one[0])
	k.w.mu.Lock()
	defer k.w.mu.Unlock()
	if before := k.newest[t.key]; before != nil {
		before.sameKey = t
	} else {
		k.enqueue(t)
	}
	k.newest[t.key] = t
	return nil
}

func (k *keyed) enqueue(t *task) {
	k.w.active++
	k.ready <- t
}

func (k *keyed) work() {
	for t := range k.ready {
		k.run(t)
	}
}

func (k *keyed) run(t *task) {
	v, err, returned := finished, ErrGoexit, false
	defer func() {
		if !returned { // This goroutine is ending.
			k.workers.Go(k.work)
		}
		if err != nil {
			k.w.fail(err)
		}
		k.finish(t, v, err == nil)
	}()
	err = errs.Guard(func() (err error) {
		if !k.begin(t) {
			return ErrStopped
		}
		if cause := k.w.call(t.one); cause != nil {
			v, err = k.w.settle(t.one, attempt{quota: 1}, cause, func() error { return k.w.call(t.one) })
		}
		return err
	})
	returned = true
}

// begin reports whether a task may start. Once intake has ended, only those
// start that lie before one that already has: the commit then leaves nothing
// handled behind it, and the next owner repeats nothing.
func (k *keyed) begin(t *task) bool {
	w := k.w
	running := w.cfg.Gate.Wait(w.intake, anyReason)
	if !running && !w.cfg.Gate.Wait(w.ctx, Unproven) {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !running {
		w.limit = min(w.limit, w.started)
	}
	if t.index >= w.limit || w.ctx.Err() != nil {
		return false
	}
	w.started = max(w.started, t.index+1)
	return true
}

func (k *keyed) finish(t *task, v verdict, ok bool) {
	w := k.w
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.signal()
	w.active--
	switch {
	case !ok:
		w.limit = min(w.limit, t.index)
		return
	case t.sameKey != nil:
		k.enqueue(t.sameKey)
		t.sameKey = nil
	default:
		delete(k.newest, t.key)
	}
	w.finish(t, v)
}

func (k *keyed) tidy() error { return nil }

func (k *keyed) hurry() {}

func (k *keyed) close() {
	k.w.awaitIdle(context.WithoutCancel(k.w.ctx))
	close(k.ready)
	k.workers.Wait()
}
