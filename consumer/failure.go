package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// FailurePolicy says what follows a handler's error or panic, or a message that
// does not decode. Its zero value stops the run at the first. So does any error
// that matches [superstream.ErrConfig], since every message would meet it.
//
// An [Outage] is retried for as long as it lasts, and so is an error that matches
// [superstream.ErrUnavailable] if Then is Skip or DeadLetter. A [BadMessage] is
// never retried.
type FailurePolicy struct {
	// Retries is how many more times the handler is called. Negative means until
	// it succeeds. A hand-over or the run's end cuts retries short, and leaves
	// the message unhandled. With Concurrency or RunDeferred, later messages
	// may be done already, so retries first get the drain timeout.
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
	// Skip counts the message as handled. A batch that fails is first halved,
	// again and again, to find the messages at fault.
	Skip
	// DeadLetter is Skip after the message has been stored in DeadLetterStream,
	// with the headers x-failed-partition, x-failed-offset, x-failed-group and
	// x-failed-reason. One that has those already keeps its earliest partition and group in
	// x-failed-first-partition and x-failed-first-group. Of a message that is too large with them, only those
	// headers and x-failed-omitted are stored. The partition waits while that stream
	// is unavailable, and if it refuses the message the run stops.
	DeadLetter
)

// maxReason bounds the error text in a dead letter.
const maxReason = 1024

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

// policy is the failure policy as the dispatcher takes it.
func (t *term) policy() dispatch.Policy {
	r, p := t.run, t.p
	cfg := &r.cfg.OnFailure
	policy := dispatch.Policy{
		Retries: cfg.Retries, Backoff: retry.Backoff{First: cfg.Backoff, Max: cfg.MaxBackoff},
		Retrying: func(f *dispatch.Failure) {
			p.retries.Add(1)
			r.log.Warn("retrying", "partition", f.Partition, "offset", f.Offset, "attempts", f.Attempts, "error", f.Err)
			if hook := r.hooks.Retrying; hook != nil {
				hook(superstream.RetryEvent{PartitionEvent: r.event(f.Partition, f.Offset), Attempts: f.Attempts, Err: f.Err})
			}
		},
	}
	if r.cfg.Group != "" {
		policy.Lost = ErrOwnershipLost
	}
	switch cfg.Then {
	case Stop:
	case Park:
		policy.Park = r.park
	case Skip, DeadLetter:
		policy.Discard = t.discard
	}
	return policy
}

func (r *run) report(ctx context.Context, what string, f *dispatch.Failure) {
	r.log.Warn(what, "partition", f.Partition, "offset", f.Offset, "error", f.Err)
	if report := r.cfg.OnFailure.Report; report != nil {
		report(ctx, (*HandlerError)(f))
	}
}

// errGivenUp ends a partition that is parked in a run that must end.
var errGivenUp = errors.New("given up")

func (r *run) park(ctx context.Context, f *dispatch.Failure) error {
	r.report(ctx, "partition parked", f)
	if r.cfg.StopAtEnd {
		r.note(f)
		return errGivenUp
	}
	return nil
}

func (r *run) openDeadLetters(cluster *superstream.Cluster, reading []string) (err error) {
	to := r.cfg.OnFailure.DeadLetterStream
	if to == "" {
		return nil
	}
	if slices.Contains(reading, to) {
		return invalid("OnFailure.DeadLetterStream is a partition of the stream being read: use another")
	}
	r.deadLetters, err = producer.New(r.ctx, cluster, producer.Config{Stream: to, DeliveryTimeout: -1, WithdrawUnsent: true})
	if err != nil {
		return fmt.Errorf("open the dead-letter stream: %w", err)
	}
	return nil
}

func (t *term) discard(ctx context.Context, d *superstream.Delivery, f *dispatch.Failure) error {
	if t.deadLetters == nil {
		t.report(ctx, "message skipped", f)
		return nil
	}
	whole := superstream.Message{Body: d.Raw} // For a message that is malformed.
	msg, err := d.Message()
	if err != nil {
		msg = whole
	}
	err = t.sendDeadLetter(ctx, d, t.deadLetter(msg, f))
	if errors.Is(err, producer.ErrInvalidMessage) {
		err = t.sendDeadLetter(ctx, d, t.deadLetter(whole, f))
	}
	if errors.Is(err, producer.ErrTooLarge) {
		letter := t.deadLetter(superstream.Message{}, f)
		letter.Properties.Headers["x-failed-omitted"] = err.Error()
		err = t.sendDeadLetter(ctx, d, letter)
	}
	switch {
	case errors.Is(err, ErrOwnershipLost):
		return err
	case err != nil:
		f.Err = fmt.Errorf("%w; and it could not be dead-lettered: %w", f.Err, err)
		return f
	}
	t.report(ctx, "message dead-lettered", f)
	return nil
}

func (t *term) sendDeadLetter(ctx context.Context, d *superstream.Delivery, letter superstream.Message) error {
	if t.processing != nil {
		if taken, err := t.processing.deadLetter(ctx, d, letter); taken {
			return err
		}
	}
	return t.deadLetters.SendWait(ctx, letter)
}

// deadLetter adds a failure's headers to a copy of msg.
func (r *run) deadLetter(msg superstream.Message, f *dispatch.Failure) superstream.Message {
	var properties superstream.Properties
	if msg.Properties != nil {
		properties = *msg.Properties
	}
	reason := f.Err.Error()
	headers := map[string]any{}
	maps.Copy(headers, properties.Headers)
	if _, noted := headers["x-failed-first-partition"]; !noted && headers["x-failed-partition"] != nil { // It is a dead letter already.
		headers["x-failed-first-partition"], headers["x-failed-first-group"] = headers["x-failed-partition"], headers["x-failed-group"]
	}
	headers["x-failed-partition"], headers["x-failed-offset"], headers["x-failed-group"] = f.Partition, f.Offset, r.cfg.Group
	headers["x-failed-reason"] = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "\uFFFD")
	properties.Headers, msg.Properties = headers, &properties
	return msg
}
