package dispatch

import (
	"errors"
	"time"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// serial is the route that handles one message or batch at a time.
type serial struct{ *Dispatcher }

func (serial) chores() <-chan struct{} { return nil }
func (serial) tidy() error             { return nil }
func (serial) hurry()                  {}
func (serial) flush() error            { return nil }
func (serial) close()                  {}

func (s serial) offer(b fetch.Batch) error {
	for batch := b.Messages; len(batch) > 0; {
		part := batch
		if every := s.cfg.CommitEvery; every > 0 && s.cfg.Batch == nil {
			part = batch[:min(len(batch), every-s.uncommitted)]
		}
		n, err := s.step(part)
		batch = batch[n:]
		s.cfg.Quota.settle(n, 0)
		if err == nil && s.count(n) {
			err = s.cfg.Commit()
		}
		if err != nil {
			s.cfg.Quota.settle(0, len(batch))
			return err
		}
	}
	s.reach(b.Through)
	s.cfg.Source.Release(b.Cost)
	return nil
}

// step handles some of batch, and says how many.
func (s serial) step(batch []superstream.Delivery) (n int, err error) {
	if !s.cfg.Gate.Wait(s.intake, anyReason) {
		return 0, ErrStopped
	}
	if s.cfg.Batch != nil {
		return s.whole(batch, attempt{quota: len(batch)})
	}
	n, err = s.some(batch)
	if err == nil || errors.Is(err, ErrStopped) {
		return n, err
	}
	one := batch[n : n+1]
	v, err := s.settle(one, attempt{quota: 1}, err, func() error {
		for s.cfg.Gate.Wait(s.intake, anyReason) {
			if handled, err := s.some(one); handled == 1 || err != nil {
				return err
			}
		}
		return ErrStopped
	})
	if err != nil {
		return n, err
	}
	s.pass(one[0].Offset, v == discard)
	return n + 1, nil
}

// some handles messages one by one, until one fails or the gate shuts.
func (s serial) some(batch []superstream.Delivery) (n int, err error) {
	s.calls.Add(1)
	defer s.calls.Add(-1)
	if s.cfg.Relay == nil {
		err = errs.Guard(func() error { return s.each(batch, &n) })
	} else {
		n, err = s.relay(batch)
	}
	if n > 0 {
		s.accepted = batch[n-1].Offset
	}
	return n, err
}

func (s serial) relay(batch []superstream.Delivery) (n int, err error) {
	err = ErrStopped // It stays if the other goroutine panics.
	s.cfg.Relay(s.intake, func() { err = s.each(batch, &n) })
	return n, err
}

// each is the hot loop. It counts in n the messages that are handled.
func (s serial) each(batch []superstream.Delivery, n *int) error {
	handle, gate := s.cfg.Each, s.cfg.Gate
	for i := 0; i < len(batch) && !s.stopping.Load() && !gate.Has(anyReason); i++ {
		offset := batch[i].Offset
		if err := handle(s.ctx, &batch[i]); err != nil {
			return err
		}
		s.handled.Store(offset)
		*n = i + 1
	}
	return nil
}

// whole gives a batch handler its batch. To discard only the messages at fault, a
// batch that has failed is halved, and so is each half that fails.
func (s serial) whole(batch []superstream.Delivery, how attempt) (n int, err error) {
	v, last := finished, batch[len(batch)-1].Offset
	cause := s.walkFailed
	if cause == nil {
		cause = s.call(batch)
	}
	s.walkFailed = nil
	if cause != nil {
		v, err = s.settle(batch, how, cause, func() error { return s.call(batch) })
		if err != nil {
			return 0, err
		}
	}
	if v != split {
		s.pass(last, v == discard)
		return len(batch), nil
	}
	middle := len(batch) / 2
	for _, half := range [][]superstream.Delivery{batch[:middle:middle], batch[middle:]} {
		if !s.cfg.Gate.Wait(s.intake, Unproven) {
			return n, ErrStopped
		}
		handled, err := s.whole(half, attempt{half: true})
		n += handled
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// walk gives the handler the view. If it fails, the same messages come as the next
// batch, which starts with that failure.
func (d *Dispatcher) walk(began time.Time) error {
	d.calls.Add(1)
	d.walkFailed = errs.Guard(func() error { return d.cfg.Walk(d.ctx, &d.view) })
	d.calls.Add(-1)
	if d.walkFailed != nil {
		return nil
	}
	b, n := d.cfg.Source.Pass(&d.view)
	d.view = fetch.View{}
	d.read.Store(b.Through)
	d.pass(b.Through, false)
	d.cfg.Source.Release(b.Cost)
	d.tell(n, began)
	if d.count(n) {
		return d.cfg.Commit()
	}
	return nil
}
