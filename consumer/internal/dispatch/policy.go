package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// The kinds of handler error.
var (
	// ErrOutage is retried for as long as it lasts.
	ErrOutage = errs.ErrOutage
	// ErrBadMessage is never retried.
	ErrBadMessage = errors.New("bad message")
)

// Failure is a message or batch that the handler could not finish.
type Failure struct { //nolint:errname // Users know it as consumer.HandlerError.
	Partition string
	Offset    int64
	Attempts  int
	Err       error
}

func (f *Failure) Error() string {
	return fmt.Sprintf("handle offset %d of partition %q: %v", f.Offset, f.Partition, f.Err)
}

// Policy says what follows a handler's error. When no retry is left, dispatching
// ends with the *Failure, unless Park or Discard is set.
type Policy struct {
	// Retries is negative for no limit.
	Retries int
	Backoff retry.Backoff
	// Lost is an error that ends dispatching as it is, or nil.
	Lost error
	// Retrying is told before each retry's wait.
	Retrying func(*Failure)
	// Park is told when the gate has shut on a failure. Its error ends dispatching.
	Park    func(context.Context, *Failure) error
	Discard DiscardFunc
	// Postpone, if set, comes before Park and Discard for the messages that MayPostpone allows.
	Postpone    DiscardFunc
	MayPostpone func(*superstream.Delivery) bool
}

// DiscardFunc takes a message that then counts as handled, unless there is an error.
type DiscardFunc = func(context.Context, *superstream.Delivery, *Failure) error

// attempt is how a batch came to the handler.
type attempt struct {
	quota int  // how many of its messages count against the quota
	half  bool // it is a part of a batch that has used up its retries
}

// verdict is what to do about a failure.
type verdict uint8

const (
	finished verdict = iota
	again
	park
	discard
	split

	// Only a sink's batch can meet these.
	interrupted // one of its partitions has ended, and the others are not at fault
	apart       // each partition is to be written by itself, to find the one that is meant
)

// trial is the course of one message or batch through the policy.
type trial struct {
	Failure
	retries int // those that count against the policy's
}

// judge takes one more failure of a batch of n, which starts with first. An error ends dispatching.
func (d *Dispatcher) judge(t *trial, first *superstream.Delivery, n int, how attempt, cause error) (verdict, error) {
	p := &d.cfg.Policy
	t.Attempts, t.Err = t.Attempts+1, cause
	bad := errors.Is(cause, ErrBadMessage) || how.half && n > 1
	switch {
	case d.ctx.Err() != nil || errors.Is(cause, ErrStopped): // The message is not at fault.
		return 0, ErrStopped
	case p.Lost != nil && errors.Is(cause, p.Lost):
		return 0, cause
	case errors.Is(cause, ErrOutage):
		return again, nil
	case errors.Is(cause, errs.ErrConfig):
		return 0, new(t.Failure)
	case p.Discard != nil && errors.Is(cause, errs.ErrUnavailable) && !errors.Is(cause, ErrBadMessage):
		return again, nil
	case !bad && (p.Retries < 0 || t.retries < p.Retries):
		t.retries++
		return again, nil
	case p.Postpone != nil && n > 1 && !errors.Is(cause, ErrBadMessage): // Each message has its own count of delays.
		return split, nil
	case d.postpones(first, cause):
	case p.Park != nil && d.ruled(first.Offset, false) == nil:
		t.retries = 0
		return park, nil
	case p.Park == nil && p.Discard == nil:
		return 0, new(t.Failure)
	case n > 1:
		return split, nil
	}
	return discard, nil
}

// settle applies the policy to a batch that has failed once, calling it again as
// needed. Without an error the verdict is finished, discard or split.
func (d *Dispatcher) settle(batch []superstream.Delivery, how attempt, cause error, call func() error) (verdict, error) {
	t, backoff := trial{Failure: Failure{Partition: d.cfg.Partition, Offset: batch[0].Offset}}, d.cfg.Policy.Backoff
	patience := d.intake
	if d.cfg.Concurrency > 1 { // Later messages may be done already, so a stop leaves retries the handler's own time.
		patience = d.ctx
	}
	for ; cause != nil; cause = call() {
		v, err := d.judge(&t, &batch[0], len(batch), how, cause)
		switch {
		case err != nil:
		case v == again:
			err = d.awaitRetry(patience, new(t.Failure), &backoff)
		case v == park:
			backoff.Reset()
			var ruled bool
			if ruled, err = d.park(new(t.Failure), batch[len(batch)-1].Offset, how.quota, len(batch) == 1); ruled {
				return discard, d.discard(&batch[0], new(t.Failure))
			}
		case v == discard:
			return v, d.discard(&batch[0], new(t.Failure))
		default:
			return v, nil
		}
		if err != nil {
			return v, err
		}
	}
	return finished, nil
}

// awaitRetry is where a retry waits, for as long as patience lasts.
func (d *Dispatcher) awaitRetry(patience context.Context, f *Failure, backoff *retry.Backoff) error {
	d.retrying(f)
	if !backoff.Wait(patience) || !d.cfg.Gate.Wait(patience, Unproven) {
		return ErrStopped
	}
	return nil
}

// retrying makes a retry known.
func (d *Dispatcher) retrying(f *Failure) {
	d.failing.Store(f)
	d.cfg.Policy.Retrying(f)
}

// postpones reports whether a message that has failed is to be tried again after a delay.
func (d *Dispatcher) postpones(message *superstream.Delivery, cause error) bool {
	p := &d.cfg.Policy
	return p.Postpone != nil && !errors.Is(cause, ErrBadMessage) && p.MayPostpone(message)
}

func (d *Dispatcher) discard(message *superstream.Delivery, f *Failure) error {
	discard := d.ruled(message.Offset, true)
	switch {
	case discard != nil:
	case d.postpones(message, f.Err):
		discard = d.cfg.Policy.Postpone
	default:
		discard = d.cfg.Policy.Discard
	}
	err := discard(d.ctx, message, f)
	if err != nil && d.ctx.Err() != nil {
		return ErrStopped
	}
	return err
}
