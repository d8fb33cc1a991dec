package consumer

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/warren/warren/superstream"
)

// slabSize is how many messages are parsed ahead of a handler that takes one at
// a time: enough to spread the cost of a batch, and few enough to stay in cache.
const slabSize = 128

var errGoexit = errors.New("the handler called runtime.Goexit")

func panicError(v any) error {
	if err, ok := v.(error); ok {
		return fmt.Errorf("panic: %w\n%s", err, debug.Stack())
	}
	return fmt.Errorf("panic: %v\n%s", v, debug.Stack())
}

// guard calls user code, with a panic as its error.
func guard(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = panicError(v)
		}
	}()
	return f()
}

// lane takes a term's messages to the handler.
type lane interface {
	// offer takes a batch, after which all up to through is done with, and cost
	// can go back to the feed. It settles the batch's quota.
	offer(batch []superstream.Delivery, through int64, cost int) error
	// flush waits until all that was offered is handled.
	flush() error
	// close waits until no handler is running.
	close()
}

// dispatch runs the handler until intake ends, the end is reached, or something fails.
func (t *term) dispatch() {
	var l lane = &serial{t: t}
	if t.r.cfg.Concurrency > 1 {
		l = newKeyed(t)
	}
	err := errGoexit
	defer func() {
		if v := recover(); v != nil { // From KeyOf, FilterValueOf or a callback.
			err = panicError(v)
		}
		t.fail(err)
		l.close()
		t.reachedEnd = err == nil || t.givenUp.Load()
		close(t.dispatched)
	}()
	err = t.pump(l)
}

func (t *term) pump(l lane) error {
	c := &cursor{feed: t.feed, filter: t.r.filter, partition: t.w.name, end: t.w.end, through: t.handled.Load()}
	size, slab := slabSize, []superstream.Delivery(nil)
	if t.r.batches {
		size = t.r.cfg.BatchSize
	} else if t.r.quota != nil { // A partition that pauses must not sit on the others' quota.
		size = 1
	}
	if c.ended() {
		if err := t.feed.awaitVerified(t.intake); err != nil {
			return err
		}
	}
	for !c.ended() {
		for !c.ready() {
			select {
			case <-t.feed.arrived:
			case <-t.intake.Done():
				return errStopped
			}
		}
		if !t.r.c.awaitResume(t.intake, t.w) {
			return errStopped
		}
		room := t.r.quota.take(t.intake, size)
		if room == 0 {
			return errStopped
		}
		if len(slab) < size {
			slab = make([]superstream.Delivery, 2*size)
		}
		before := c.through
		batch, err := c.fill(slab[:0:room])
		if !t.feed.pooled {
			slab = slab[len(batch):]
		}
		through, cost := c.through, c.cost
		if c.cost = 0; err != nil { // Vouch for nothing but what is handled.
			if through = before; len(batch) > 0 {
				through = batch[len(batch)-1].Offset
			}
		}
		t.read.Store(through)
		t.r.quota.settle(0, room-len(batch))
		if err := l.offer(batch[:len(batch):len(batch)], through, cost); err != nil {
			return err
		}
		if err == nil {
			err = t.interlude(c, l)
		}
		if err != nil {
			return err
		}
		c.finish()
	}
	return l.flush()
}

// interlude deals with what ended a batch early, in its place in the order.
func (t *term) interlude(c *cursor, l lane) error {
	if c.gap == nil && c.malformed == nil {
		return nil
	}
	if err := l.flush(); err != nil {
		return err
	}
	if gap := c.gap; gap != nil {
		t.r.pool.Log().Warn("retention removed unread messages", "partition", gap.Partition, "first", gap.First, "last", gap.Last)
		if c.gap = nil; t.r.cfg.OnGap != nil {
			t.r.cfg.OnGap(t.ctx, *gap)
		}
		return nil
	}
	one, cause := []superstream.Delivery{*c.malformed}, c.cause
	if err := t.settle(one, cause, func() error { return cause }); err != nil {
		return err
	}
	c.through, c.malformed = one[0].Offset, nil
	t.read.Store(c.through)
	t.handled.Store(c.through)
	return nil
}

// call is one call of the handler, with a panic as its error.
func (t *term) call(batch []superstream.Delivery) error {
	return guard(func() error { return t.r.handle(t.ctx, batch) })
}

// handleAll has the handler take batch, under the failure policy.
func (t *term) handleAll(batch []superstream.Delivery) error {
	if err := t.call(batch); err != nil {
		return t.settle(batch, err, func() error { return t.call(batch) })
	}
	return nil
}

// serial is the lane that handles one message or batch at a time.
type serial struct {
	t           *term
	uncommitted int
}

func (s *serial) flush() error { return nil }
func (s *serial) close()       {}

func (s *serial) offer(batch []superstream.Delivery, through int64, cost int) error {
	t, every := s.t, s.t.r.cfg.CommitEvery
	for len(batch) > 0 {
		part := batch
		if every > 0 && !t.r.batches {
			part = batch[:min(len(batch), every-s.uncommitted)]
		}
		n, err := s.step(part)
		batch = batch[n:]
		t.r.quota.settle(n, 0)
		if err != nil {
			t.r.quota.settle(0, len(batch))
			return err
		}
		if s.uncommitted += n; every > 0 && s.uncommitted >= every {
			s.uncommitted = 0
			t.commitHandled()
		}
	}
	t.handled.Store(through)
	t.feed.release(cost)
	return nil
}

// step handles some of batch, and says how many.
func (s *serial) step(batch []superstream.Delivery) (n int, err error) {
	t := s.t
	switch {
	case !t.r.c.awaitResume(t.intake, t.w):
		return 0, errStopped
	case t.r.relay != nil:
		return s.relay(batch)
	case t.r.batches:
		return s.whole(batch)
	}
	if err = guard(func() error { return s.each(batch, &n) }); err == nil {
		return n, nil
	}
	one := batch[n : n+1 : n+1]
	if err = t.settle(one, err, func() error { return t.call(one) }); err != nil {
		return n, err
	}
	t.handled.Store(one[0].Offset)
	return n + 1, nil
}

// each is the hot loop. It counts in n the messages that are handled.
func (s *serial) each(batch []superstream.Delivery, n *int) error {
	t := s.t
	for i := 0; i < len(batch) && !t.stopping.Load() && !t.w.held.Load(); i++ {
		offset := batch[i].Offset
		if err := t.r.handle(t.ctx, batch[i:i+1:i+1]); err != nil {
			return err
		}
		t.handled.Store(offset)
		*n = i + 1
	}
	return nil
}

// whole gives a batch handler its batch. To skip or dead-letter only the
// messages at fault, a batch that has failed is offered again one by one.
func (s *serial) whole(batch []superstream.Delivery) (n int, err error) {
	t, last := s.t, batch[len(batch)-1].Offset
	if err = t.handleAll(batch); err == nil {
		t.handled.Store(last)
		return len(batch), nil
	}
	if !errors.Is(err, errSplit) {
		return 0, err
	}
	for i := range batch {
		if t.stopping.Load() {
			return i, errStopped
		}
		if err := t.handleAll(batch[i : i+1 : i+1]); err != nil {
			return i, err
		}
		t.handled.Store(batch[i].Offset)
	}
	return len(batch), nil
}
