package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// FailurePolicy says what follows a handler's error or panic, or a message that
// does not decode. Its zero value stops the run at the first. So does any error
// that matches [superstream.ErrConfig], since every message would meet it.
type FailurePolicy struct {
	// Retries is how many more times the handler is called. Negative means until
	// it succeeds. A hand-over or the run's end cuts retries short, and leaves
	// the message unhandled. With Concurrency, later messages may be done
	// already, so retries first get the drain timeout.
	Retries int
	// Backoff is the wait before the first retry. It doubles, with jitter, up to
	// MaxBackoff. Defaults: 100 ms and 30 s.
	Backoff, MaxBackoff time.Duration
	// Then is what happens when no retry is left.
	Then Action
	// DeadLetterStream is the stream or super stream for [DeadLetter]. It must exist.
	DeadLetterStream string
	// Report, if set, is told of each message that is parked, skipped or
	// dead-lettered. They are also logged as warnings.
	Report func(context.Context, *HandlerError)
}

// Action is the end of a [FailurePolicy].
type Action uint8

const (
	// Stop ends the run with a [*HandlerError]. The message is not committed.
	Stop Action = iota
	// Park holds the partition at the message until Resume or a hand-over, while
	// the others go on. With StopAtEnd, the run returns the error once they are done.
	Park
	// Skip counts the message as handled. A batch that fails is first offered
	// again one message at a time, to find those at fault.
	Skip
	// DeadLetter is Skip after the message has been stored in DeadLetterStream,
	// with the headers x-failed-partition, x-failed-offset, x-failed-group and
	// x-failed-reason. Of a message that cannot be sent on with them, only those
	// headers and x-failed-omitted are stored. If that fails, the run stops.
	DeadLetter
)

// maxReason bounds the error text in a dead letter.
const maxReason = 1024

// errSplit asks for a failed batch to be offered again one message at a time.
var errSplit = errors.New("split the batch")

func (p *FailurePolicy) complete() error {
	p.Backoff = cmp.Or(p.Backoff, 100*time.Millisecond)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, max(30*time.Second, p.Backoff))
	switch {
	case p.Then > DeadLetter:
		return invalid("OnFailure.Then is %d: use one of the package's constants", p.Then)
	case p.Backoff < 0 || p.MaxBackoff < 0:
		return invalid("OnFailure.Backoff and MaxBackoff cannot be negative")
	case p.Then == DeadLetter:
		return access.CheckName("consumer.Config.OnFailure.DeadLetterStream", p.DeadLetterStream)
	case p.DeadLetterStream != "":
		return invalid("OnFailure.DeadLetterStream is set, and Then is not DeadLetter: set both or neither")
	}
	return nil
}

// settle applies the policy to a batch that has failed once. It returns nil if
// the batch is done with.
func (t *term) settle(batch []superstream.Delivery, cause error, again func() error) error {
	policy := &t.r.cfg.OnFailure
	failure := HandlerError{Partition: t.w.name, Offset: batch[0].Offset}
	retries, pause := 0, min(policy.Backoff, policy.MaxBackoff)
	patience := t.intake
	if t.r.cfg.Concurrency > 1 {
		patience = t.ctx
	}
	for ; cause != nil; cause = again() {
		failure.Attempts, failure.Err = failure.Attempts+1, cause
		switch {
		case t.ctx.Err() != nil || errors.Is(cause, errStopped): // The message is not at fault.
			return errStopped
		case t.lease != nil && errors.Is(cause, ErrOwnershipLost):
			return cause
		case errors.Is(cause, superstream.ErrConfig):
			return new(failure)
		case policy.Retries < 0 || retries < policy.Retries:
			if !retry.Sleep(patience, pause/2+rand.N(pause/2+1)) {
				return errStopped
			}
			retries, pause = retries+1, pause+min(pause, policy.MaxBackoff-pause)
		case policy.Then == Stop:
			return new(failure)
		case policy.Then == Park:
			if !t.r.quota.without(t.intake, len(batch), func() bool { return t.park(new(failure)) }) {
				return errStopped
			}
			retries, pause = 0, min(policy.Backoff, policy.MaxBackoff)
		case len(batch) > 1:
			return errSplit
		default:
			return t.discard(&batch[0], new(failure))
		}
	}
	return nil
}

func (t *term) report(what string, failure *HandlerError) {
	t.r.pool.Log().Warn(what, "partition", failure.Partition, "offset", failure.Offset, "error", failure.Err)
	if report := t.r.cfg.OnFailure.Report; report != nil {
		report(t.ctx, failure)
	}
}

// park holds the partition, and reports whether it was resumed.
func (t *term) park(failure *HandlerError) bool {
	t.r.c.setParked(t.w, failure)
	t.report("partition parked", failure)
	if t.r.cfg.StopAtEnd {
		t.r.note(failure)
		t.givenUp.Store(true)
		return false
	}
	return t.r.c.awaitResume(t.intake, t.w)
}

func (t *term) discard(d *superstream.Delivery, failure *HandlerError) error {
	if t.r.deadLetters == nil {
		t.report("message skipped", failure)
		return nil
	}
	letter := t.deadLetter(d, failure.Err)
	err := t.r.deadLetters.SendWait(t.ctx, letter)
	if errors.Is(err, producer.ErrTooLarge) || errors.Is(err, producer.ErrInvalidMessage) {
		letter = t.deadLetter(&superstream.Delivery{Partition: d.Partition, Offset: d.Offset}, failure.Err)
		letter.Properties.Headers["x-failed-omitted"] = err.Error()
		err = t.r.deadLetters.SendWait(t.ctx, letter)
	}
	if err != nil {
		if t.ctx.Err() != nil {
			return errStopped
		}
		failure.Err = fmt.Errorf("%w; and it could not be dead-lettered: %w", failure.Err, err)
		return failure
	}
	t.report("message dead-lettered", failure)
	return nil
}

// deadLetter copies d. If d is malformed, all its bytes become the body.
func (t *term) deadLetter(d *superstream.Delivery, cause error) superstream.Message {
	var properties superstream.Properties
	msg, err := d.Message()
	if err != nil {
		msg = superstream.Message{Body: d.Raw}
	} else {
		properties = *msg.Properties
	}
	reason := cause.Error()
	headers := map[string]any{}
	maps.Copy(headers, properties.Headers)
	headers["x-failed-partition"], headers["x-failed-offset"], headers["x-failed-group"] = d.Partition, d.Offset, t.r.cfg.Group
	headers["x-failed-reason"] = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "\uFFFD")
	properties.Headers, msg.Properties = headers, &properties
	return msg
}
