package shovel

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// A parcel is a message in transit, in the form that its source has it.
type parcel struct {
	queue  *queue.Delivery
	stream *superstream.Delivery
}

// An outcome is what became of a parcel.
type outcome uint8

const (
	moved     outcome = iota // the source may let it go
	duplicate                // likewise, as it was there already
	abandoned                // the session ended first
)

// A destination takes the parcels of one session.
type destination interface {
	// send may block for room. If it returns nil it calls done exactly once.
	send(ctx context.Context, p parcel, done func(outcome)) error
	// close returns once every done has been called.
	close(ctx context.Context) error
}

// A pump is the one mechanism behind shovels and ingestion. It runs a session
// after another: open the destination, then read the source into it.
//
// The destination comes first, and repairs itself where it can, because each
// time that a quorum queue takes a message back brings it nearer to the
// queue's delivery limit, where it is dropped.
type pump struct {
	mode  AckMode
	opts  Options
	track *tracker
	// limited tells that the attempts to reconnect are counted.
	limited bool
	// sole tells that the source queues are not meant to have other consumers.
	sole  bool
	peers peers

	open func(ctx context.Context, s *session) (destination, error)
	// read returns nil when ctx ends or the source is drained.
	read func(ctx context.Context, s *session) error
	// delay returns the pause after some failures in a row, or the error to give
	// up with.
	delay func(failures int, err error) (time.Duration, error)
}

// finalError is a failure that terminates a shovel. It is not [errs.Final], with
// which a producer or consumer marks failures that a new session can mend.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// run returns nil when ctx ends or the source is drained, and [queue.ErrIdle]
// after a reader's idle timeout.
func (p *pump) run(ctx context.Context) error {
	for {
		err := p.runSession(ctx)
		if errors.Is(err, queue.ErrIdle) {
			p.track.enter(Stopped, nil)
			return err
		}
		if err != nil && ctx.Err() == nil {
			var delay time.Duration
			if delay, err = p.judge(err); err == nil && retry.Sleep(ctx, delay) {
				continue
			}
		}
		if _, final := errors.AsType[finalError](err); final {
			p.track.enter(Terminated, err)
			return err
		}
		p.track.enter(Stopped, nil)
		return nil
	}
}

// judge reports a failure. It returns the pause before the next attempt, or the
// error to terminate with.
func (p *pump) judge(failure error) (time.Duration, error) {
	if _, final := errors.AsType[finalError](failure); final || badMessage(failure) {
		return 0, finalError{failure}
	}
	delay, err := p.delay(p.track.countFailure(refusal(failure)), failure)
	if err != nil {
		return 0, finalError{err}
	}
	p.track.enter(Starting, failure)
	p.track.reconnects.Add(1)
	return delay, nil
}

// badMessage reports a message that can never pass.
func badMessage(err error) bool {
	_, bad := errors.AsType[*queue.BadMessageError](err)
	return bad || errors.Is(err, superstream.ErrMalformed)
}

// refusal reports a missing object or permission. The broker may say so only once
// both ends are connected, as for a message's own exchange.
func refusal(err error) bool {
	return errors.Is(err, queue.ErrNotFound) || errors.Is(err, queue.ErrAccessRefused)
}

// A session is one connection of a source to a destination.
type session struct {
	*pump
	dest destination
	// end stops the source, which then waits for the parcels in transit. A nil
	// cause means that it is drained.
	end     context.CancelCauseFunc
	stopped <-chan struct{}
	// abandoned tells that a parcel was given up, which happens only once the
	// session has ended. No later one may go on in its place.
	abandoned atomic.Bool
	idle      chan struct{} // signalled when nothing is left in transit
	unlocked  bool          // the account may not take the lock that keeps replicas apart
}

func (p *pump) runSession(parent context.Context) (err error) {
	ctx, end := context.WithCancelCause(parent)
	defer end(nil)
	s := &session{pump: p, end: end, stopped: ctx.Done(), idle: make(chan struct{}, 1)}
	s.dest, err = p.open(ctx, s)
	if err != nil {
		return err
	}
	end(p.read(ctx, s))

	// What is unconfirmed now can no longer be acknowledged, and will come again.
	// In the other modes, the source has already let it go.
	patience := p.opts.DrainTimeout
	if p.mode == OnConfirm {
		patience = min(patience, time.Second)
	}
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := s.dest.close(closing); err != nil && p.mode != OnConfirm {
		p.track.note(err)
	}
	if err := context.Cause(ctx); err != context.Canceled { //nolint:errorlint // A wrapped one is a failure.
		return err
	}
	return nil
}

// move sends a parcel on. Unless it returns an error, it calls settle exactly
// once, at the moment that the mode chooses, and counts the parcel in transit
// until its destination is done with it.
func (s *session) move(ctx context.Context, p parcel, settle func(letGo bool)) error {
	if s.abandoned.Load() {
		return errSessionEnded
	}
	if s.mode == NoAck {
		settle(true)
	}
	if s.track.pending.Load() == 0 {
		s.track.progressed()
	}
	s.track.pending.Add(1)
	err := s.dest.send(ctx, p, func(result outcome) {
		if s.mode != NoAck {
			settle(result != abandoned)
		}
		switch result {
		case moved:
			s.track.forwarded.Add(1)
			s.track.progressed()
		case duplicate:
			s.track.duplicates.Add(1)
		case abandoned:
			s.abandoned.Store(true)
		}
		s.arrived()
	})
	if err != nil {
		s.arrived()
	}
	return err
}

// arrived takes a parcel out of transit.
func (s *session) arrived() {
	if s.track.pending.Add(-1) == 0 {
		amqpconn.Signal(s.idle)
	}
}

var errSessionEnded = errors.New("the shovel is stopping")

// awaitTransit returns nil when every parcel has been moved. One goroutine may
// call it at a time.
func (s *session) awaitTransit(ctx context.Context) error {
	for s.track.pending.Load() > 0 {
		select {
		case <-s.idle:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if s.abandoned.Load() {
		return errSessionEnded
	}
	return nil
}
