package dispatch

import (
	"cmp"
	"errors"
	"slices"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

// deferred calls the handler on the dispatcher's goroutine, and takes its word
// later. What fails comes back to that goroutine, which starts nothing new until it
// has applied the policy.
type deferred struct {
	w       *window
	backoff retry.Backoff
	failed  []*call // guarded by the window's lock

	draining bool // intake has ended, and only overtaken messages are tried again
	givenUp  bool // the policy has ended dispatching
}

// call is one call of the handler. Its fields are guarded by the window's lock.
type call struct {
	d              *deferred
	t              *task
	returned, told bool
	err            error
	verdict        verdict // the dispatcher's, once it has judged err
}

func (d *deferred) start(t *task) error {
	w := d.w
	if !w.cfg.Gate.Wait(w.intake, anyReason) {
		return ErrStopped
	}
	if d.call(t) {
		return d.tidy()
	}
	return nil
}

// call reports whether any task has failed.
func (d *deferred) call(t *task) (failures bool) {
	w, c := d.w, &call{d: d, t: t}
	w.calls.Add(1)
	err := errs.Guard(func() error { return w.cfg.Deferred(w.ctx, &t.one[0], c.done) })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active++
	c.returned = true
	if err != nil {
		c.told, c.err = true, err
	}
	if c.told {
		c.end()
	}
	return len(d.failed) > 0
}

// done takes the handler's word. Only the first counts.
func (c *call) done(err error) {
	w := c.d.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if c.told {
		return
	}
	c.told, c.err = true, err
	if c.returned {
		c.end()
	}
}

func (c *call) end() {
	w := c.d.w
	w.active--
	w.calls.Add(-1)
	switch {
	case c.t.index >= w.limit: // The window has closed.
	case c.err != nil:
		c.d.failed = append(c.d.failed, c)
	default:
		w.finish(c.t, finished)
	}
	w.signal()
}

// tidy takes the failed messages through the policy, in order of offset. Those that
// have failed together share one wait.
func (d *deferred) tidy() error {
	w := d.w
	for {
		w.mu.Lock()
		failed := d.failed
		d.failed = nil
		if w.head == nil || w.head.trial == nil && len(failed) == 0 {
			d.backoff.Reset()
		}
		w.mu.Unlock()
		if len(failed) == 0 {
			return nil
		}
		slices.SortFunc(failed, func(a, b *call) int { return cmp.Compare(a.t.index, b.t.index) })
		waited := false
		for i, c := range failed {
			if err := d.settle(c, &waited); err != nil {
				d.givenUp = !errors.Is(err, ErrStopped)
				w.mu.Lock()
				d.failed = append(d.failed, failed[i:]...)
				w.mu.Unlock()
				return err
			}
		}
	}
}

func (d *deferred) settle(c *call, waited *bool) (err error) {
	w, t := d.w, c.t
	if t.trial == nil {
		t.trial = &trial{Failure: Failure{Partition: w.cfg.Partition, Offset: t.one[0].Offset}}
	}
	if c.verdict == finished {
		c.verdict, err = w.judge(t.trial, &t.one[0], 1, attempt{}, c.err)
	}
	patience, reasons := w.intake, anyReason
	if d.draining {
		patience, reasons = w.ctx, Unproven
	}
	switch {
	case err != nil && d.draining: // The next owner meets the failure.
		err = ErrStopped
	case err != nil:
	case c.verdict == discard:
		return d.discard(t)
	case c.verdict == park && d.draining:
		err = ErrStopped
	case *waited:
	case c.verdict == park:
		var ruled bool
		if ruled, err = w.park(new(t.trial.Failure), t.trial.Offset, 1, true); ruled {
			*waited = true
			return d.discard(t)
		}
	default:
		err = w.awaitRetry(patience, new(t.trial.Failure), &d.backoff)
	}
	if err != nil {
		return err
	}
	*waited = true
	if !w.cfg.Gate.Wait(patience, reasons) {
		return ErrStopped
	}
	d.call(t)
	return nil
}

func (d *deferred) discard(t *task) error {
	w := d.w
	if err := w.discard(&t.one[0], new(t.trial.Failure)); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finish(t, discard)
	return nil
}

func (d *deferred) hurry() {}

// close waits for the handler's word for as long as the handler's context lasts.
// Messages that later ones have overtaken get that time for their retries too: the
// commit then leaves nothing handled behind it, and the next owner repeats nothing.
func (d *deferred) close() {
	w := d.w
	d.draining = true
	w.awaitIdle(w.ctx)
	for w.ctx.Err() == nil && !d.givenUp && d.keepOvertaken() {
		if err := errs.Guard(d.tidy); err != nil {
			d.givenUp = true
			w.fail(err)
		}
		w.awaitIdle(w.ctx)
	}
}

// keepOvertaken forgets the failures that no finished message follows, and reports
// whether any is left.
func (d *deferred) keepOvertaken() bool {
	w := d.w
	w.mu.Lock()
	defer w.mu.Unlock()
	var last uint64
	for t := w.head; t != nil; t = t.next {
		if t.state != unfinished {
			last = t.index
		}
	}
	d.failed = slices.DeleteFunc(d.failed, func(c *call) bool { return c.t.index >= last })
	return len(d.failed) > 0
}
