package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// A message that is to be tried later is stored in the retry stream, which a second consumer
// reads for the same group, with the same handler. All of its messages wait equally long, so
// they fall due in the order in which they are stored, and only the oldest needs a timer.

// retryShare is the part of BufferBytes that the retry stream's consumer gets in addition.
const retryShare = 8

func (cfg *Config) checkDelay() error {
	switch p := &cfg.OnFailure; {
	case p.Delay < 0 || p.DelayedRetries < 0:
		return invalid("OnFailure.Delay and DelayedRetries cannot be negative")
	case p.Delay == 0 && (p.RetryStream != "" || p.DelayedRetries != 0):
		return invalid("OnFailure.Delay is zero, so RetryStream and DelayedRetries would do nothing: set it")
	case p.Delay == 0:
		return nil
	case cfg.Group == "":
		return invalid("Group is empty, and only a group can come back for a message after OnFailure.Delay: name one")
	case cfg.Store != nil:
		return invalid("OnFailure.Delay is set with a Store. A crash can leave a message in both streams, and the store cannot tell that they are one: use Retries with a long Backoff")
	case cfg.ManualCommit || cfg.MaxMessages != 0:
		return invalid("OnFailure.Delay is set with ManualCommit or MaxMessages, which know of only one stream: choose one")
	case p.RetryStream != "" && (p.RetryStream == cfg.Stream || p.RetryStream == p.DeadLetterStream):
		return invalid("OnFailure.RetryStream is the stream being read, or DeadLetterStream: use another")
	}
	cfg.OnFailure.DelayedRetries = max(cfg.OnFailure.DelayedRetries, 1)
	return access.CheckName("consumer.Config.OnFailure.RetryStream", cfg.OnFailure.RetryStream)
}

// newDelayed makes the consumer of the retry stream. It reads what its group has put there.
func (c *Consumer) newDelayed() *Consumer {
	cfg := c.cfg
	cfg.Stream = cfg.OnFailure.RetryStream
	cfg.Partitions, cfg.Start, cfg.StartAt = nil, First(), nil
	cfg.Filter, cfg.MatchUnfiltered, cfg.FilterValueOf = nil, false, nil
	cfg.BufferBytes = max(cfg.BufferBytes/retryShare, minBuffer)
	cfg.Match = func(d *superstream.Delivery) bool { return header[string](d, groupHeader) == c.cfg.Group }
	return &Consumer{cfg: cfg, cluster: c.cluster, retriesOf: c.cfg.Stream, paused: map[string]bool{}}
}

// runWithDelayed runs both consumers. The failure of either stops the other.
func (c *Consumer) runWithDelayed(ctx context.Context, handler dispatch.Handler) error {
	if c.cfg.StopAtEnd { // What is not due yet is left for a later run.
		c.delayed.cfg.StopAt = AtTime(time.Now().Add(-c.cfg.OnFailure.Delay))
	}
	runs, ctx := errgroup.WithContext(ctx)
	for _, each := range c.both() {
		runs.Go(func() error { return each.runStream(ctx, handler, nil) })
	}
	return runs.Wait()
}

// both lists the consumer, and that of its retry stream if it has one.
func (c *Consumer) both() []*Consumer {
	if c.delayed == nil {
		return []*Consumer{c}
	}
	return []*Consumer{c, c.delayed}
}

// header is zero if the message has none of that type.
func header[T any](d *superstream.Delivery, name string) (value T) {
	if p, err := d.Properties(); err == nil {
		value, _ = p.Headers[name].(T)
	}
	return value
}

// dueHook is nil unless the run reads a retry stream.
func (r *run) dueHook() func(*superstream.Delivery) (time.Time, error) {
	if r.retriesOf == "" {
		return nil
	}
	return r.due
}

// due is when a message in the retry stream may be handled.
func (r *run) due(d *superstream.Delivery) (time.Time, error) {
	if of := header[string](d, streamHeader); of != "" && of != r.retriesOf {
		return time.Time{}, invalid("OnFailure.RetryStream %q also has the retries of group %q on %q: give each of the group's streams a retry stream of its own", r.cfg.Stream, r.cfg.Group, of)
	}
	return d.Timestamp.Add(r.cfg.OnFailure.Delay), nil
}

// delays counts how often a message has waited in the retry stream.
func (r *run) delays(d *superstream.Delivery) int64 {
	if r.retriesOf == "" {
		return 0
	}
	return max(header[int64](d, delaysHeader), 1)
}

func (r *run) hasDelayLeft(d *superstream.Delivery) bool {
	_, err := d.Properties()
	return err == nil && r.delays(d) < int64(r.cfg.OnFailure.DelayedRetries)
}

// postpone stores a message in the retry stream.
func (t *term) postpone(ctx context.Context, d *superstream.Delivery, f *dispatch.Failure) error {
	msg, err := d.Message()
	if err == nil {
		msg = t.deadLetter(msg, d, f)
		msg.Properties.Headers[streamHeader], msg.Properties.Headers[delaysHeader] = cmp.Or(t.retriesOf, t.cfg.Stream), t.delays(d)+1
		err = t.postponed.SendWait(ctx, msg)
	}
	if err == nil {
		t.retrying(f)
		return nil
	}
	f.Err = fmt.Errorf("%w; and it could not be stored for a later try: %w", f.Err, err)
	if then := t.cfg.OnFailure.Then; then >= Skip && (errors.Is(err, producer.ErrTooLarge) || errors.Is(err, producer.ErrInvalidMessage)) {
		return t.discarder(then)(ctx, d, f)
	}
	return f
}
