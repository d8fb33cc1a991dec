package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// MaxOutputs is the most outputs that one input can have for one destination.
const MaxOutputs = 1<<indexBits - 1

// Output takes one input's outputs. It is valid until the handler returns, and is not safe
// for concurrent use.
type Output struct {
	hiddenTx //nolint:unused // keyed.Of reaches it.
	source   string
	stage    *stage
	draft    *draft // nil for a pure handler
	open     bool
	counts   []int // for each outlet
	err      error // the first
}

type hiddenTx = keyed.Hidden[keyed.Tx] //nolint:unused // keyed.Of reaches it.

// Source is the stream that the input is from. It is empty for a timer.
func (o *Output) Source() string { return o.source }

// Key is the key whose state the handler has: the input's, or the timer's. It is empty in a
// pipeline without [Config.State] or [Config.With].
func (o *Output) Key() string { return keyed.Of(o).Key }

// Time is the input's event time, or the time that the timer was set for, to the millisecond.
// It is for the same pipelines as Key.
func (o *Output) Time() time.Time { return time.UnixMilli(keyed.Of(o).Time) }

// Send copies msg, which goes to [Config.To] if the handler returns nil. It waits only while a
// buffer is full. Its Sequence is ignored. Messages without a key stay together, as their inputs were.
//
// An error fails the input, whatever the handler returns. If the message itself is at
// fault, as when it is too large, the input is a [consumer.BadMessage].
func (o *Output) Send(ctx context.Context, msg superstream.Message) error {
	return o.send(ctx, 0, &msg)
}

// SendTo is Send for the destination that has a name.
func (o *Output) SendTo(ctx context.Context, name string, msg superstream.Message) error {
	for i, to := range o.stage.outlets {
		if to.Name == name {
			return o.send(ctx, i, &msg)
		}
	}
	return o.fail(errs.Invalid("the pipeline has no destination named %q: add it to pipeline.Config.Others", name))
}

func (o *Output) send(ctx context.Context, outlet int, msg *superstream.Message) (err error) {
	to := o.stage.outlets[outlet]
	switch {
	case !o.open:
		return errs.Invalid("an output was sent after its handler had returned: send it from the handler")
	case o.err != nil:
		return o.err
	case o.counts[outlet] == MaxOutputs:
		return o.fail(errs.Errorf(producer.ErrInvalidMessage, "one input has over %d outputs for %q: send fewer", MaxOutputs, to.Name))
	}
	if o.draft == nil {
		err = to.send(ctx, msg)
	} else {
		err = o.draft.add(ctx, to, o.counts[outlet], msg)
	}
	if o.counts[outlet]++; err != nil {
		return o.fail(fmt.Errorf("destination %q: %w", to.Name, err))
	}
	return nil
}

func (o *Output) fail(err error) error {
	if o.err == nil {
		o.err = err
	}
	return err
}

// refused reports whether an output is itself at fault.
func refused(err error) bool {
	if errors.Is(err, superstream.ErrConfig) {
		return false
	}
	return errors.Is(err, producer.ErrTooLarge) || errors.Is(err, producer.ErrInvalidMessage) || errors.Is(err, partition.ErrUnroutable)
}

// TypedOutput is an [Output] that takes values.
type TypedOutput[T any] struct {
	// Output is for messages that need more than a key and a value, or another destination.
	Output     *Output
	codec      codec.Codec[T]
	properties *superstream.Properties
}

// Send is [Output.Send] for a value, with its codec's content type. An empty key means none.
func (t TypedOutput[T]) Send(ctx context.Context, key string, v T) error {
	s := t.Output.stage
	body, err := t.codec.Append(s.scratch[:0], v)
	if err != nil {
		return t.Output.fail(errs.Errorf(producer.ErrInvalidMessage, "encode the message: %w", err))
	}
	if cap(body) <= maxScratch {
		s.scratch = body
	}
	return t.Output.Send(ctx, superstream.Message{Key: key, Body: body, Properties: t.properties})
}

// Typed returns a handler that decodes each input with one codec, and encodes its outputs with
// another. An input that does not decode is a [consumer.BadMessage].
func Typed[In, Out any](in codec.Codec[In], out codec.Codec[Out], handle func(ctx context.Context, v In, d *superstream.Delivery, out TypedOutput[Out]) error) Handler {
	properties := &superstream.Properties{ContentType: out.ContentType()}
	decode := inflate.Decoder(in)
	return func(ctx context.Context, d *superstream.Delivery, o *Output) error {
		v, err := decode(d)
		if err != nil {
			return consumer.BadMessage(err)
		}
		return handle(ctx, v, d, TypedOutput[Out]{o, out, properties})
	}
}
