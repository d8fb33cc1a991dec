package producer

import (
	"context"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Typed sends values through a producer, as bodies made by a codec and with
// the codec's content type. Flush and close the producer itself. It is safe
// for concurrent use.
type Typed[T any] struct {
	p          *Producer
	codec      codec.Codec[T]
	properties superstream.Properties
}

// NewTyped returns a typed view of p. A producer can have several.
func NewTyped[T any](p *Producer, c codec.Codec[T]) *Typed[T] {
	return &Typed[T]{p: p, codec: c, properties: superstream.Properties{ContentType: c.ContentType()}}
}

// Send is [Producer.Send] for a value. An empty key means none.
func (t *Typed[T]) Send(ctx context.Context, key string, v T) error {
	return t.through(ctx, t.p.Send, key, v)
}

// SendWait is [Producer.SendWait] for a value. An empty key means none.
func (t *Typed[T]) SendWait(ctx context.Context, key string, v T) error {
	return t.through(ctx, t.p.SendWait, key, v)
}

// Message returns the message that Send would send, for a caller who wants to
// add properties, a filter value or a sequence, or to have a callback.
func (t *Typed[T]) Message(key string, v T) (superstream.Message, error) {
	body, err := t.encode(nil, v)
	return superstream.Message{Key: key, Body: body, Properties: new(t.properties)}, err
}

func (t *Typed[T]) encode(dst []byte, v T) ([]byte, error) {
	body, err := t.codec.Append(dst, v)
	if err != nil {
		return nil, errs.Errorf(ErrInvalidMessage, "encode the message: %w", err)
	}
	return body, nil
}

func (t *Typed[T]) through(ctx context.Context, send func(context.Context, superstream.Message) error, key string, v T) (err error) {
	scratch := bufpool.Get(4 << 10)
	defer scratch.Put()
	body, err := t.encode(scratch.B, v)
	if err != nil {
		return err
	}
	return send(ctx, superstream.Message{Key: key, Body: body, Properties: &t.properties})
}
