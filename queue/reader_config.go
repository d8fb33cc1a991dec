package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// A Handler processes one delivery. Its context ends when the delivery's
// channel is lost, or when the drain timeout has passed. A panic, or an error other
// than a [*BadMessageError], ends [Reader.Run], and leaves the message in its queue.
type Handler func(ctx context.Context, d *Delivery) error

// Middleware wraps a handler, decoding included.
type Middleware func(next Handler) Handler

// An AckMode says when a message is acknowledged.
type AckMode string

// The acknowledgement modes.
const (
	// AckAfterHandler, the default, acknowledges when the handler returns nil.
	AckAfterHandler AckMode = "after-handler"
	// AckAtCheckpoint acknowledges everything handled so far once
	// [ReaderConfig.Checkpoint] has saved it.
	AckAtCheckpoint AckMode = "checkpoint"
	// AckOnDelivery acknowledges before the handler runs. It is lossy: a message
	// whose handler fails or is cut short is gone.
	AckOnDelivery AckMode = "on-delivery"
	// AckManual leaves it to [Delivery.Ack], for work that outlasts the handler.
	AckManual AckMode = "manual"
)

// A BadMessagePolicy says what becomes of a message whose handler returned a
// [*BadMessageError].
type BadMessagePolicy string

// The policies for bad messages.
const (
	// Stop, the default, ends [Reader.Run] and leaves the message in its queue.
	Stop BadMessagePolicy = "stop"
	// DeadLetter rejects the message. The queue must have a dead-letter
	// exchange, or the broker drops it.
	DeadLetter BadMessagePolicy = "dead-letter"
	// Requeue tries the message again after [Source.RequeueDelay], while others
	// go on. Where a quorum queue's delivery limit would in the end drop it, the
	// reader keeps it between tries instead of handing it back.
	Requeue BadMessagePolicy = "requeue"
	// Skip acknowledges the message, and counts it in [ReaderStats.Dropped].
	Skip BadMessagePolicy = "skip"
)

// An IDProperty is the property that identifies a message.
type IDProperty string

// The properties that can identify a message.
const (
	ByCorrelationID IDProperty = "correlation-id"
	ByMessageID     IDProperty = "message-id"
)

// Of returns a delivery's id. Having none is a [*BadMessageError].
func (p IDProperty) Of(d *Delivery) (string, error) {
	id := d.MessageID
	if p == ByCorrelationID {
		id = d.CorrelationID
	}
	if id == "" {
		return "", &BadMessageError{fmt.Errorf("it has no %s, which deduplication needs", p)}
	}
	return id, nil
}

// A Source is one queue of a [Reader].
type Source struct {
	// Queue is the queue's name. If it is empty, Declare must create the queue,
	// and the broker names it.
	Queue string
	// Table labels the queue's deliveries. The default is the queue's name.
	Table string
	// Declare is applied before each subscription. The source's own queue need
	// not be listed in it unless it has options.
	Declare Topology
	// Handler, if set, takes the place of Run's handler for this queue.
	Handler Handler
	// Accept, if set, is told the queue's type before each subscription, or "" if
	// that is not known. Its error prevents the subscription.
	Accept func(Type) error

	// Prefetch is how many messages may be unacknowledged, up to 65535. The
	// default is 1024.
	Prefetch int
	// GlobalPrefetch sets Prefetch on the queue's channel instead of on its
	// consumer. Quorum queues do not allow it.
	GlobalPrefetch bool
	// Priority puts this consumer ahead of those with a lower one.
	Priority int
	// Exclusive keeps other consumers off a classic queue.
	Exclusive bool
	// ConsumerTag names the consumer. The default is generated.
	ConsumerTag string
	// Arguments are the consumer's raw arguments.
	Arguments Table

	// OnBadMessage is Stop by default.
	OnBadMessage BadMessagePolicy
	// RequeueDelay is the pause for Requeue, at least 10 ms. The default is 5 s.
	RequeueDelay time.Duration
}

// ReaderConfig configures a [Reader].
type ReaderConfig struct {
	Connection Connection
	Sources    []Source

	// Ack is AckAfterHandler by default.
	Ack AckMode
	// Checkpoint, which AckAtCheckpoint requires, must make everything handled so
	// far durable, along with the Window if there is one. It never runs beside a
	// handler. It is called every CheckpointInterval, when a queue's prefetch is
	// used up, by [Reader.Checkpoint], and when Run ends other than by a handler's
	// error; but not when nothing was handled. Its error ends Run.
	Checkpoint func(ctx context.Context) error
	// CheckpointInterval is 5 s by default.
	CheckpointInterval time.Duration

	// Deduplicate, if set, acknowledges without handling each message whose id
	// is in the Window. It needs a single reader for each queue.
	Deduplicate IDProperty
	// Window holds the ids of handled messages. The default is an empty one.
	Window *Window

	// IdleTimeout, if set, is the longest wait for the next delivery, after which
	// Run returns ErrIdle. Time spent handling or reconnecting does not count.
	IdleTimeout time.Duration
	// DrainTimeout is how long work in progress may go on once Run is stopping.
	// The default is 15 s.
	DrainTimeout time.Duration

	// Middleware wraps every handler; the first is the outermost.
	Middleware []Middleware
	Hooks      ReaderHooks
}

// ReaderHooks are optional. They may run concurrently, and must return promptly.
type ReaderHooks struct {
	// Subscribed is called each time that a consumer starts, before its first
	// delivery, with the queue's actual name.
	Subscribed func(queue string)
	// Peers is told how many other consumers a queue has, before Subscribed and then
	// every few seconds. It is not called for a stream, where the source's settings
	// allow one active consumer, or if the account may not count them.
	Peers func(queue string, others int)
	// Duplicate is called for a message that deduplication skipped.
	Duplicate func(d *Delivery)
	// BadMessage is called before the policy is applied.
	BadMessage func(d *Delivery, policy BadMessagePolicy, err error)
}

// Validate checks the configuration without connecting. Its errors match
// [ErrConfig].
func (c ReaderConfig) Validate() error {
	if err := c.Connection.Validate(); err != nil {
		return err
	}
	return configError(c.validate())
}

func (c ReaderConfig) validate() error {
	switch {
	case len(c.Sources) == 0:
		return errors.New("a reader needs Sources")
	case (c.Ack == AckAtCheckpoint) != (c.Checkpoint != nil):
		return errors.New("a Checkpoint function and the Ack mode checkpoint need each other")
	case c.Deduplicate != "" && c.Ack == AckManual:
		return errors.New("the Ack mode manual cannot be combined with Deduplicate")
	case c.Window != nil && c.Deduplicate == "":
		return errors.New("a Window needs Deduplicate")
	}
	errs := []error{
		oneOf("Ack", c.Ack, AckAfterHandler, AckAtCheckpoint, AckOnDelivery, AckManual),
		oneOf("Deduplicate", c.Deduplicate, ByCorrelationID, ByMessageID),
		inRange("CheckpointInterval", c.CheckpointInterval, maxTTL),
		inRange("IdleTimeout", c.IdleTimeout, maxTTL), inRange("DrainTimeout", c.DrainTimeout, maxTTL),
	}
	for i, s := range c.Sources {
		if s.Queue != "" && slices.ContainsFunc(c.Sources[:i], func(o Source) bool { return o.Queue == s.Queue }) {
			errs = append(errs, fmt.Errorf("queue %q is in Sources twice", s.Queue))
		}
		errs = append(errs, about("source", s.Queue, s.validate(c)))
	}
	return errors.Join(errs...)
}

func (s Source) validate(c ReaderConfig) error {
	own, _ := s.own()
	_, deadLetters := own.arguments()["x-dead-letter-exchange"]
	switch {
	case s.Queue == "" && !s.Declare.creates():
		return errors.New("it needs a Queue, or the Mode declare to have the broker name one")
	case s.Queue == "" && c.Connection.NoRedeclare:
		return errors.New("a Queue that the broker names cannot be combined with NoRedeclare")
	case s.GlobalPrefetch && own.kind() == Quorum:
		return errors.New("GlobalPrefetch cannot be combined with Type quorum")
	case s.OnBadMessage == DeadLetter && s.Declare.Mode == DeclareAll && !deadLetters:
		return errors.New("OnBadMessage dead-letter needs a DeadLetterExchange; if a policy sets it, use the Mode missing")
	case c.Ack == AckOnDelivery && (s.OnBadMessage == DeadLetter || s.OnBadMessage == Requeue):
		return fmt.Errorf("OnBadMessage %s cannot be combined with Ack on-delivery", s.OnBadMessage)
	case s.RequeueDelay != 0 && s.RequeueDelay < 10*time.Millisecond:
		return errors.New("RequeueDelay must be at least 10ms")
	}
	return errors.Join(
		short("Queue", s.Queue), short("ConsumerTag", s.ConsumerTag), inRange("Prefetch", s.Prefetch, math.MaxUint16),
		oneOf("OnBadMessage", s.OnBadMessage, Stop, DeadLetter, Requeue, Skip),
		validArguments(s.Arguments, s.options()), s.Declare.validate(true),
	)
}

// own returns the declaration of the source's own queue.
func (s Source) own() (q Queue, listed bool) {
	for _, q := range s.Declare.Queues {
		if q.Name == "" || q.Name == s.Queue {
			return q, true
		}
	}
	// A queue that the broker names is of no use once its reader is gone.
	return Queue{Exclusive: s.Queue == ""}, false
}

func (s Source) options() Table {
	if s.Priority == 0 {
		return nil
	}
	return Table{"x-priority": s.Priority}
}

// mayDropRedelivered reports whether redeliveries could end in a silent drop,
// as far as the declaration tells.
func (s Source) mayDropRedelivered(sub *subscription) bool {
	own, _ := s.own()
	args := own.arguments()
	_, deadLetters := args["x-dead-letter-exchange"]
	safe := s.Declare.Mode == DeclareAll && (deadLetters || args["x-delivery-limit"] == int64(-1))
	return sub.kind != Classic && !safe
}

func (c ReaderConfig) withDefaults() ReaderConfig {
	fallback(&c.Ack, AckAfterHandler)
	fallback(&c.CheckpointInterval, 5*time.Second)
	fallback(&c.DrainTimeout, 15*time.Second)
	fallback(&c.Window, &Window{})
	c.Sources = slices.Clone(c.Sources)
	for i := range c.Sources {
		s := &c.Sources[i]
		s.Table = cmp.Or(s.Table, s.Queue)
		fallback(&s.Prefetch, 1024)
		fallback(&s.OnBadMessage, Stop)
		fallback(&s.RequeueDelay, 5*time.Second)
		if own, listed := s.own(); !listed {
			s.Declare.Queues = append(slices.Clone(s.Declare.Queues), own)
		}
	}
	return c
}
