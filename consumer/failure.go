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
	"github.com/warren/warren/internal/errs"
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
	// Delay has a message that is out of Retries tried again that much later, while the messages
	// behind it go on, those with its key too. It waits in RetryStream, a stream or super stream
	// that must exist and keep it for that long. The handler gets it as a delivery of that stream,
	// with a dead letter's headers, and it has its Retries again. That happens up to DelayedRetries
	// times (default: 1). A [BadMessage] is not delayed.
	//
	// The consumer reads RetryStream as more partitions of its Group, with an eighth of BufferBytes
	// in addition. The delay counts from the broker's timestamp, by the consumer's clock. With
	// StopAtEnd, a run takes the messages that are due at its start. Delay does not work with a
	// Store, ManualCommit, MaxMessages, a processor or a pipeline.
	Delay          time.Duration
	DelayedRetries int
	RetryStream    string
	// Then is what happens when no retry is left.
	Then Action
	// DeadLetterStream is the stream or super stream for [DeadLetter], or for
	// [Consumer.Unpark] after [Park]. It must exist.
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
	// Park holds the partition at the message until Resume, Unpark or a hand-over, while
	// the others go on. With StopAtEnd, the run returns the error once they are done.
	Park
	// Skip counts the message as handled. A batch that fails is first halved,
	// again and again, to find the messages at fault.
	Skip
	// DeadLetter is Skip after the message has been stored in DeadLetterStream,
	// with the headers x-failed-partition, x-failed-offset, x-failed-group and
	// x-failed-reason. One that has those already keeps the earliest in x-failed-first-partition,
	// x-failed-first-offset and x-failed-first-group. A delayed retry changes none of them but the reason,
	// and is counted in x-failed-delays. Of a message that is too large with them, only those
	// headers and x-failed-omitted are stored. The partition waits while that stream
	// is unavailable, and if it refuses the message the run stops.
	DeadLetter
)

// The headers of a failed message that the consumer reads.
const (
	groupHeader  = "x-failed-group"
	streamHeader = "x-failed-stream"
	delaysHeader = "x-failed-delays"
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
	case p.Then == DeadLetter || p.Then == Park && p.DeadLetterStream != "":
		return access.CheckName("consumer.Config.OnFailure.DeadLetterStream", p.DeadLetterStream)
	case p.DeadLetterStream != "":
		return invalid("OnFailure.DeadLetterStream is set, and Then is neither DeadLetter nor Park: change Then, or leave the stream out")
	}
	return nil
}

// policy is the failure policy as the dispatcher takes it.
func (t *term) policy() dispatch.Policy {
	cfg := &t.cfg.OnFailure
	policy := dispatch.Policy{Retries: cfg.Retries, Backoff: retry.Backoff{First: cfg.Backoff, Max: cfg.MaxBackoff}, Retrying: t.retrying}
	if t.cfg.Group != "" {
		policy.Lost = ErrOwnershipLost
	}
	if cfg.Delay > 0 {
		policy.Postpone, policy.MayPostpone = t.postpone, t.hasDelayLeft
	}
	switch cfg.Then {
	case Stop:
	case Park:
		policy.Park = t.park
	case Skip, DeadLetter:
		policy.Discard = t.discarder(cfg.Then)
	}
	return policy
}

func (t *term) retrying(f *dispatch.Failure) {
	t.p.retries.Add(1)
	t.log.Warn("retrying", "partition", f.Partition, "offset", f.Offset, "attempts", f.Attempts, "error", f.Err)
	if hook := t.hooks.Retrying; hook != nil {
		hook(superstream.RetryEvent{PartitionEvent: t.event(f.Partition, f.Offset), Attempts: f.Attempts, Err: f.Err})
	}
}

// Unpark gives up on a parked message, and has its partition go on. The offset is that of the
// [*HandlerError] in [PartitionStatus.Err], so that no other message is hit by mistake. The action
// is [Skip], or [DeadLetter] if the policy has a DeadLetterStream.
//
// A message is not tried again. A parked batch is, in halves, and the action takes the first of
// its messages that fails alone. Unpark does not wait: the policy's Report is told when it is done.
// If the partition is handed over before that, its next owner meets the message.
func (c *Consumer) Unpark(partition string, offset int64, action Action) error {
	switch {
	case action != Skip && action != DeadLetter:
		return errs.Invalid("Unpark takes Skip or DeadLetter: use Resume to try the message again")
	case action == DeadLetter && c.cfg.OnFailure.DeadLetterStream == "":
		return invalid("OnFailure.DeadLetterStream is empty, so Unpark can only skip a message: name one")
	}
	t := c.owner(partition)
	if t == nil {
		return notOwned(partition)
	}
	if !t.dispatcher.Unpark(offset, t.discarder(action)) {
		return fmt.Errorf("no message is parked at offset %d of partition %q: Status says which one is", offset, partition)
	}
	return nil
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

// openOutlets opens the producers for failed messages.
func (r *run) openOutlets(source []string) (err error) {
	if r.opener != nil && r.cfg.Group == "" { // Such a processor is a pipeline's, and sends them itself.
		return nil
	}
	r.deadLetters, err = r.openOutlet("DeadLetterStream", "dead-letter", r.cfg.OnFailure.DeadLetterStream, source)
	if err != nil {
		return err
	}
	if r.retriesOf != "" { // It writes to the stream that it reads.
		source = nil
	}
	r.postponed, err = r.openOutlet("RetryStream", "retry", r.cfg.OnFailure.RetryStream, source)
	return err
}

// openOutlet gives nil for no stream.
func (r *run) openOutlet(field, kind, stream string, source []string) (p *producer.Producer, err error) {
	if slices.Contains(source, stream) {
		return nil, invalid("OnFailure.%s is a partition of the stream being read: use another", field)
	}
	if stream != "" {
		p, err = producer.New(r.ctx, r.cluster, producer.Config{Stream: stream, DeliveryTimeout: -1, WithdrawUnsent: true})
	}
	if err != nil {
		return nil, fmt.Errorf("open the %s stream: %w", kind, err)
	}
	return p, nil
}

// closeOutlets has nothing to flush: each message was waited for, or is not committed.
func (r *run) closeOutlets() {
	for _, p := range []*producer.Producer{r.deadLetters, r.postponed} {
		if p != nil {
			_ = p.Close(r.alive)
		}
	}
}

// discarder carries out Skip or DeadLetter.
func (t *term) discarder(action Action) dispatch.DiscardFunc {
	if action == DeadLetter {
		return t.setAside
	}
	return func(ctx context.Context, _ *superstream.Delivery, f *dispatch.Failure) error {
		t.report(ctx, "message skipped", f)
		return nil
	}
}

func (t *term) setAside(ctx context.Context, d *superstream.Delivery, f *dispatch.Failure) error {
	whole := superstream.Message{Body: d.Raw} // For a message that is malformed.
	msg, err := d.Message()
	if err != nil {
		msg = whole
	}
	err = t.sendDeadLetter(ctx, d, t.deadLetter(msg, d, f))
	if errors.Is(err, producer.ErrInvalidMessage) {
		err = t.sendDeadLetter(ctx, d, t.deadLetter(whole, d, f))
	}
	if errors.Is(err, producer.ErrTooLarge) {
		letter := t.deadLetter(superstream.Message{}, d, f)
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

// deadLetter adds a failure's headers to a copy of msg, which stands for d. They say where the
// message failed in the consumer's own stream, however often it has been delayed since.
func (r *run) deadLetter(msg superstream.Message, d *superstream.Delivery, f *dispatch.Failure) superstream.Message {
	var properties superstream.Properties
	if msg.Properties != nil {
		properties = *msg.Properties
	}
	headers := map[string]any{}
	maps.Copy(headers, properties.Headers)
	if own, err := d.Properties(); err == nil && msg.Properties == nil {
		maps.Copy(headers, own.Headers)
		maps.DeleteFunc(headers, func(name string, _ any) bool { return !strings.HasPrefix(name, "x-failed-") })
	}
	if failed := headers["x-failed-partition"] != nil; !failed || r.retriesOf == "" {
		if failed {
			keepFirst(headers)
		}
		headers["x-failed-partition"], headers["x-failed-offset"], headers[groupHeader] = f.Partition, f.Offset, r.cfg.Group
		delete(headers, streamHeader)
		delete(headers, delaysHeader)
	}
	reason := f.Err.Error()
	headers["x-failed-reason"] = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "\uFFFD")
	properties.Headers, msg.Properties = headers, &properties
	return msg
}

// keepFirst notes where a dead letter first failed, before it fails again.
func keepFirst(headers map[string]any) {
	if headers["x-failed-first-partition"] == nil {
		headers["x-failed-first-partition"], headers["x-failed-first-offset"] = headers["x-failed-partition"], headers["x-failed-offset"]
	}
	if headers["x-failed-first-group"] == nil {
		headers["x-failed-first-group"] = headers[groupHeader]
	}
}
