package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// deliver takes a sink's batch through the policy. To discard only the messages at
// fault, it writes the first half of what is known to fail, until one message is
// left, and then tries all the rest. From the second such message on, it expects the
// next about as far away as the last, so that a batch full of them costs little more
// than a call for each.
func (s *Sink) deliver(rest parts, how attempt) {
	var (
		span    = everything // how many to try while none is suspected
		suspect int          // so many at the front have failed together
		passed  int          // since the last that was discarded
		found   bool
	)
	for len(rest) > 0 {
		n := span
		if suspect > 0 {
			n = max(suspect/2, 1)
		}
		front, back := rest.cut(n)
		n = front.size()
		v := s.settle(front, how)
		how.half = true
		if v == split {
			suspect = n
			continue
		}
		rest, passed = back, passed+n
		switch {
		case v == discard && found:
			suspect, passed, span = 0, 0, passed
		case v == discard:
			suspect, passed, found = 0, 0, true
		case suspect > 0:
			suspect -= n
		default:
			span = 2 * min(span, everything/2)
		}
	}
}

// settle writes a batch, as often as the policy says. The verdict is finished,
// discard or split.
func (s *Sink) settle(b parts, how attempt) verdict {
	var t trial
	for backoff := b[0].in.w.cfg.Policy.Backoff; ; {
		b = s.take(b)
		if len(b) == 0 {
			return finished
		}
		switch v := s.try(b, &t, how); v {
		case again:
			s.awaitRetry(backoff.Next(), b)
		case interrupted:
		case apart:
			for i := range b {
				s.deliver(b[i:i+1], attempt{half: true})
			}
			return finished
		case park:
			return finished
		default:
			return v
		}
	}
}

// take makes a batch's inlets busy, and leaves out those that may not be written now.
func (s *Sink) take(b parts) (taken parts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range b {
		w := p.in.w
		w.calls.Add(1) // Whoever shuts the gate and then sees no call may rely on it.
		if !p.in.writable() || w.cfg.Gate.Has(Unproven) {
			w.calls.Add(-1)
			continue
		}
		p.in.busy = true
		taken = append(taken, p)
	}
	return taken
}

// release undoes take.
func (s *Sink) release(b parts) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range b {
		p.in.busy = false
		p.in.w.calls.Add(-1)
		p.in.w.signal()
	}
}

// try writes a batch that has been taken, acts on the result, and releases it.
func (s *Sink) try(b parts, t *trial, how attempt) (v verdict) {
	defer s.release(b)
	err := ErrGoexit
	defer func() {
		if err == nil {
			return
		}
		v = finished
		for _, p := range b {
			p.in.fail(err)
		}
	}()
	err = errs.Guard(func() (err error) {
		v, err = s.conclude(b, t, how, s.call(b))
		return err
	})
	return v
}

// call is one call of Write, whose context ends with that of any of its partitions.
func (s *Sink) call(b parts) error {
	ctx, cancel := context.WithCancelCause(s.cfg.Values)
	defer cancel(nil)
	batch, contexts := make([]superstream.Delivery, 0, b.size()), make(map[string]context.Context, len(b))
	s.mu.Lock()
	for _, p := range b {
		w := p.in.w
		contexts[w.cfg.Partition] = w.ctx
		defer context.AfterFunc(w.ctx, func() { cancel(context.Cause(w.ctx)) })()
		for _, q := range p.in.queue[:p.n] {
			batch = append(batch, q.one[0])
		}
	}
	s.mu.Unlock()
	return errs.Guard(func() error { return s.cfg.Write(context.WithValue(ctx, contextsKey{}, contexts), batch) })
}

type contextsKey struct{}

// PartitionContext finds, in the context of a sink's Write, that of one of the batch's
// partitions. For any other it returns ctx.
func PartitionContext(ctx context.Context, partition string) context.Context {
	contexts, _ := ctx.Value(contextsKey{}).(map[string]context.Context)
	if own, ok := contexts[partition]; ok {
		return own
	}
	return ctx
}

// conclude acts on a call's result. An error ends the dispatchers of the whole batch.
func (s *Sink) conclude(b parts, t *trial, how attempt, cause error) (verdict, error) {
	for _, p := range b {
		if cause == nil {
			p.in.finish(p.n, finished)
		} else if p.in.w.ctx.Err() != nil {
			return interrupted, nil
		}
	}
	if cause == nil {
		return finished, nil
	}
	in, w := b[0].in, b[0].in.w
	t.Partition, t.Offset = w.cfg.Partition, in.first().Offset
	v, err := w.judge(t, in.first(), b.size(), how, cause)
	lost := w.cfg.Policy.Lost != nil && errors.Is(cause, w.cfg.Policy.Lost)
	switch {
	case errors.Is(err, ErrStopped):
		return interrupted, nil
	case len(b) > 1 && (lost || v == park):
		return apart, nil
	case err != nil:
	case v == again:
		for _, p := range b {
			p.in.w.retrying(&Failure{Partition: p.in.w.cfg.Partition, Offset: p.in.first().Offset, Attempts: t.Attempts, Err: cause})
		}
	case v == park:
		s.mu.Lock()
		defer s.mu.Unlock()
		in.parked, in.parkedLast = new(t.Failure), in.queue[b[0].n-1].one[0].Offset
	case v == discard:
		err = w.discard(in.first(), new(t.Failure))
		if err == nil {
			in.finish(1, discard)
		}
	}
	return v, err
}

// first is the oldest message of an inlet that is busy.
func (in *inlet) first() *superstream.Delivery {
	in.s.mu.Lock()
	defer in.s.mu.Unlock()
	return &in.queue[0].one[0]
}

// awaitRetry is where a sink's retry waits, while any of the batch is left. A
// partition that is being handed over does not wait: its next owner meets the failure.
func (s *Sink) awaitRetry(pause time.Duration, b parts) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for s.dismiss(b) {
		select {
		case <-s.wake:
		case <-timer.C:
			return
		}
	}
}

// dismiss shuts the inlets that are stopping, and reports whether b has any other.
func (s *Sink) dismiss(b parts) (left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, in := range s.inlets {
		if !in.shut && in.w.stopping.Load() {
			in.shut = true
			in.w.signal()
		}
	}
	for _, p := range b {
		left = left || p.in.writable()
	}
	return left
}
