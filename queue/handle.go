package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

// process takes one open delivery through deduplication, its handler and, when
// one is due, a checkpoint.
func (s *source) process(intake context.Context, sub *subscription, d *Delivery) {
	r := s.run
	uncopied := s.keepAside(sub, d) != nil
	if !amqpconn.Take(intake, r.gate) {
		sub.ledger.move(d.tag, open, held)
		return
	}
	defer r.leaveGate()
	if intake.Err() != nil { // Another queue's handler may have failed during the wait.
		sub.ledger.move(d.tag, open, held)
		return
	}
	if r.cfg.Ack == AckOnDelivery {
		sub.ledger.move(d.tag, open, done)
	}
	if err := s.handle(sub, d); err != nil {
		if _, bad := errors.AsType[*BadMessageError](err); uncopied && (!bad || s.OnBadMessage == Stop) {
			s.hold(intake, sub, d)
		}
		s.failed(sub, d, err)
	}
	if r.cfg.Ack == AckAtCheckpoint {
		if n := sub.ledger.tally(); r.checkpointDue.Load() || n[handled]+n[held] >= sub.prefetch {
			_ = r.checkpoint(r.work) // A failure ends the run.
		}
	}
}

func (s *source) handle(sub *subscription, d *Delivery) (err error) {
	r := s.run
	scope, id := cmp.Or(s.Queue, s.Table), ""
	if r.cfg.Deduplicate != "" {
		if id, err = r.cfg.Deduplicate.Of(d); err != nil {
			return err
		}
		if r.cfg.Window.Contains(scope, id) {
			r.duplicates.Add(1)
			if hook := r.cfg.Hooks.Duplicate; hook != nil {
				hook(d)
			}
			s.settle(d)
			return nil
		}
	}
	if err := errs.Guard(func() error { return s.Handler(sub.ctx, d) }); err != nil {
		return err
	}
	r.handled.Add(1)
	if id != "" {
		r.cfg.Window.Add(scope, id)
	}
	if r.cfg.Ack == AckAtCheckpoint {
		r.unsaved++
	}
	if r.cfg.Ack != AckManual {
		s.settle(d)
	}
	return nil
}

// settle acknowledges a delivery, or has it wait while anything is unsaved: a
// duplicate may be the broker's only copy of an unsaved message.
func (s *source) settle(d *Delivery) {
	if s.run.unsaved > 0 {
		d.ledger.move(d.tag, open, handled)
	} else {
		d.ledger.move(d.tag, open, done)
	}
}

func (s *source) failed(sub *subscription, d *Delivery, err error) {
	r := s.run
	if _, bad := errors.AsType[*BadMessageError](err); bad {
		s.badMessage(sub, d, about("queue", d.Queue, err))
		return
	}
	sub.ledger.move(d.tag, open, held)
	if sub.ledger.ch.IsClosed() && r.work.Err() == nil && (errors.Is(err, context.Canceled) || errors.Is(err, ErrDisconnected)) {
		return // The handler gave up with its channel, and the message will come again.
	}
	r.spoiled = true
	if r.work.Err() != nil {
		err = fmt.Errorf("the handler outlasted the drain timeout: %w", err)
	}
	r.fail(about("queue", d.Queue, err))
}

func (s *source) badMessage(sub *subscription, d *Delivery, err error) {
	r := s.run
	if hook := r.cfg.Hooks.BadMessage; hook != nil {
		hook(d, s.OnBadMessage, err)
	}
	if s.OnBadMessage != Stop {
		r.dialer.log.Warn("bad message", "policy", s.OnBadMessage, "error", err)
	}
	switch s.OnBadMessage {
	case Skip:
		r.dropped.Add(1)
		sub.ledger.move(d.tag, open, done)
	case DeadLetter:
		r.deadLettered.Add(1)
		sub.ledger.reject(d.tag, open, false)
	case Requeue:
		r.requeued.Add(1)
		sub.ledger.move(d.tag, open, held)
		if sub.probation != nil && s.endProbation(sub.ctx, sub) != nil { // The others must go on.
			return // The channel is gone.
		}
		go s.requeueLater(sub, d)
	case Stop:
		sub.ledger.move(d.tag, open, held)
		r.fail(s.stopError(sub, err))
	}
}

// requeueLater runs for at most Prefetch deliveries at a time.
func (s *source) requeueLater(sub *subscription, d *Delivery) {
	if !retry.Sleep(sub.ctx, s.RequeueDelay) {
		return
	}
	if !s.mayDropRedelivered(sub) {
		sub.ledger.reject(d.tag, held, true)
		return
	}
	select {
	case sub.retries <- d:
	case <-sub.ctx.Done():
	}
}

// unreadableError names every queue, since the connection does not tell which it was.
func (r *run) unreadableError() error {
	var tables []string
	for _, s := range r.sources {
		tables = append(tables, strconv.Quote(cmp.Or(s.Queue, s.Table)))
	}
	return fmt.Errorf("queue %s: %w", strings.Join(tables, " or "), &BadMessageError{fmt.Errorf(
		"its headers cannot be read: they may nest %d levels deep, hold %d values in one table or array, and must fit FrameMax "+
			"(it stays in the queue; remove it with the broker's own tools)", maxTableDepth, maxTableValues)})
}

func (s *source) stopError(sub *subscription, err error) error {
	switch {
	case s.run.cfg.Ack == AckOnDelivery:
		return fmt.Errorf("%w (it was acknowledged on delivery, so it is gone)", err)
	case sub.kind == Quorum && s.mayDropRedelivered(sub):
		return fmt.Errorf("%w (it stays in the queue until its delivery limit, by default 20 redeliveries, and is then set aside in %q)", err, sub.queue+asideSuffix)
	}
	return fmt.Errorf("%w (it stays in the queue)", err)
}
