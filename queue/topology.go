package queue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// A DeclareMode says what is done with a [Topology].
type DeclareMode string

// The declare modes.
const (
	// DeclareNone sends nothing to the broker. It is the default of an empty
	// Topology; any other must name its mode.
	DeclareNone DeclareMode = "none"
	// DeclareAll creates what is missing. An object that exists with other
	// options is an [ErrConflict].
	DeclareAll DeclareMode = "declare"
	// DeclareMissing creates what is missing, and accepts what exists as it is.
	DeclareMissing DeclareMode = "missing"
	// DeclarePassive only checks that the queues and exchanges exist. A reader
	// or publisher whose account may not check goes on without. AMQP has no such
	// check for bindings.
	DeclarePassive DeclareMode = "passive"
)

// A Topology is a set of objects on the broker. In [Source.Declare], an empty
// queue name stands for the source's queue.
type Topology struct {
	Mode      DeclareMode
	Exchanges []Exchange
	Queues    []Queue
	Bindings  []Binding
}

// A Type is a kind of queue.
type Type string

// The queue types.
const (
	Classic Type = "classic"
	Quorum  Type = "quorum"
	// VHostDefault declares a queue of the virtual host's default type.
	VHostDefault Type = "vhost-default"
	// Stream is what [Source.Accept] is told of a stream. It cannot be declared.
	Stream Type = "stream"
)

// An Overflow says what a queue at its maximum length does with a new message.
type Overflow string

// The overflow behaviours. Quorum queues lack RejectPublishDLX.
const (
	DropHead         Overflow = "drop-head"
	RejectPublish    Overflow = "reject-publish"
	RejectPublishDLX Overflow = "reject-publish-dlx"
)

// A Queue describes a queue. An option at its zero value is not sent; to send
// a zero, put it in Arguments.
type Queue struct {
	Name string
	// Type is Classic by default.
	Type Type
	// Transient queues do not survive a restart of the broker.
	Transient bool
	// Exclusive queues belong to the connection, and go with it.
	Exclusive bool
	// AutoDelete queues go when their last consumer does.
	AutoDelete bool

	// DeadLetterExchange gets rejected and expired messages. A routing key by
	// itself names a queue, through the default exchange.
	DeadLetterExchange   string
	DeadLetterRoutingKey string
	// MessageTTL is how long a message may wait.
	MessageTTL time.Duration
	// Expires deletes the queue when it has been unused this long.
	Expires time.Duration
	// MaxLength and MaxBytes bound the waiting messages; Overflow applies there.
	MaxLength int64
	MaxBytes  int64
	Overflow  Overflow
	// MaxPriority, up to 255, makes a classic queue a priority queue.
	MaxPriority int
	// DeliveryLimit is how often a quorum queue redelivers a message before it
	// drops or dead-letters it. The broker's default is 20, and -1 is no limit.
	DeliveryLimit int
	// SingleActiveConsumer delivers to one consumer at a time.
	SingleActiveConsumer bool
	// Arguments are sent as they are, and must not repeat an option above.
	Arguments Table
}

// An ExchangeType is a way of routing.
type ExchangeType string

// The exchange types. A plugin's type, whose name starts with "x-", works too.
const (
	Topic   ExchangeType = "topic"
	Direct  ExchangeType = "direct"
	Fanout  ExchangeType = "fanout"
	Headers ExchangeType = "headers"
)

// An Exchange describes an exchange.
type Exchange struct {
	Name string
	// Type is Topic by default.
	Type ExchangeType
	// Transient exchanges do not survive a restart of the broker.
	Transient bool
	// AutoDelete exchanges go when their last binding does.
	AutoDelete bool
	// Internal exchanges take messages only from other exchanges.
	Internal bool
	// AlternateExchange gets the messages that this one cannot route.
	AlternateExchange string
	// Arguments are sent as they are.
	Arguments Table
}

// A Binding routes from an exchange to a queue.
type Binding struct {
	Exchange string
	Queue    string
	// Keys each make one binding. With none, the key is empty.
	Keys []string
	// Arguments are what a headers exchange matches.
	Arguments Table
}

func (t Topology) creates() bool { return t.Mode == DeclareAll || t.Mode == DeclareMissing }

// validate checks the topology. A queue name may be empty if unnamed is set.
func (t Topology) validate(unnamed bool) error {
	errs := []error{oneOf("Mode", t.Mode, DeclareNone, DeclareAll, DeclareMissing, DeclarePassive)}
	if t.Mode == "" && len(t.Exchanges)+len(t.Queues)+len(t.Bindings) > 0 {
		errs = append(errs, errors.New("a Topology that lists anything needs a Mode, such as DeclareAll"))
	}
	for _, e := range t.Exchanges {
		errs = append(errs, about("exchange", e.Name, e.validate()))
	}
	for _, q := range t.Queues {
		if q.Name == "" && !unnamed {
			errs = append(errs, errors.New("a queue needs a Name"))
		}
		errs = append(errs, about("queue", q.Name, q.validate()))
	}
	for _, b := range t.Bindings {
		if b.Exchange == "" || (b.Queue == "" && !unnamed) {
			errs = append(errs, errors.New("a binding needs an Exchange and a Queue"))
		}
		for _, name := range append([]string{b.Exchange, b.Queue}, b.Keys...) {
			errs = append(errs, short("a binding's name or key", name))
		}
		errs = append(errs, validTable("a binding's Arguments", b.Arguments))
	}
	return errors.Join(errs...)
}

func about(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", kind, name, err)
}

func (e Exchange) validate() error {
	if e.Name == "" {
		return errors.New("an exchange needs a Name")
	}
	if !strings.HasPrefix(string(e.Type), "x-") {
		if err := oneOf("Type", e.Type, Topic, Direct, Fanout, Headers); err != nil {
			return err
		}
	}
	return errors.Join(short("Name", e.Name), short("Type", string(e.Type)), validArguments(e.Arguments, e.options()))
}

func (e Exchange) options() Table {
	if e.AlternateExchange == "" {
		return nil
	}
	return Table{"alternate-exchange": e.AlternateExchange}
}

func (q Queue) kind() Type {
	raw, _ := q.Arguments["x-queue-type"].(string)
	return cmp.Or(q.Type, Type(raw), Classic)
}

func (q Queue) validate() error {
	switch quorum := q.kind() == Quorum; {
	case quorum && q.MaxPriority != 0:
		return errors.New("MaxPriority cannot be combined with Type quorum")
	case quorum && (q.Transient || q.Exclusive || q.AutoDelete):
		return errors.New("a queue of Type quorum cannot be Transient, Exclusive or AutoDelete")
	case quorum && q.Overflow == RejectPublishDLX:
		return errors.New("a queue of Type quorum cannot have the Overflow reject-publish-dlx")
	case !quorum && q.Type != VHostDefault && q.DeliveryLimit != 0:
		return errors.New("DeliveryLimit needs Type quorum")
	case q.DeliveryLimit < -1:
		return fmt.Errorf("DeliveryLimit is %d: it must be -1 or more", q.DeliveryLimit)
	}
	return errors.Join(
		short("Name", q.Name), oneOf("Type", q.Type, Classic, Quorum, VHostDefault),
		oneOf("Overflow", q.Overflow, DropHead, RejectPublish, RejectPublishDLX),
		inRange("MessageTTL", q.MessageTTL, maxTTL), inRange("Expires", q.Expires, maxTTL),
		inRange("MaxLength", q.MaxLength, math.MaxInt64), inRange("MaxBytes", q.MaxBytes, math.MaxInt64),
		inRange("MaxPriority", q.MaxPriority, math.MaxUint8), validArguments(q.Arguments, q.options()),
	)
}

// maxTTL is the broker's limit on every expiry: ten years.
const maxTTL = 10 * 365 * 24 * time.Hour

// millis rounds up, so that a short duration does not become none.
func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

func (q Queue) options() Table {
	t := Table{
		"x-queue-type": string(q.Type), "x-overflow": string(q.Overflow),
		"x-dead-letter-exchange": q.DeadLetterExchange, "x-dead-letter-routing-key": q.DeadLetterRoutingKey,
		"x-message-ttl": millis(q.MessageTTL), "x-expires": millis(q.Expires),
		"x-max-length": q.MaxLength, "x-max-length-bytes": q.MaxBytes,
		"x-max-priority": int64(q.MaxPriority), "x-delivery-limit": int64(q.DeliveryLimit),
		"x-single-active-consumer": q.SingleActiveConsumer,
	}
	maps.DeleteFunc(t, func(_ string, v any) bool { return v == "" || v == int64(0) || v == false })
	return t
}

// arguments are what the queue is declared with, once it is validated.
func (q Queue) arguments() Table {
	implied := Table{"x-queue-type": string(q.kind())}
	if q.DeadLetterRoutingKey != "" {
		implied["x-dead-letter-exchange"] = ""
	}
	t, _, _ := wireTable(implied, q.options(), q.Arguments)
	if q.Type == VHostDefault {
		delete(t, "x-queue-type")
	}
	return t
}

func validArguments(raw, options Table) error {
	for _, name := range slices.Sorted(maps.Keys(raw)) {
		if _, both := options[name]; both {
			return fmt.Errorf("%q is in Arguments and is also set by an option", name)
		}
	}
	return validTable("Arguments", raw)
}
