package queue

import (
	"context"
	"fmt"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/inflate"
)

// Decode returns a handler that decodes each body for handle, after inflating one whose
// content encoding is gzip or deflate. A body that does not decode is a [*BadMessageError].
func Decode[T any](c codec.Codec[T], handle func(ctx context.Context, v T, d *Delivery) error) Handler {
	inflates := inflate.Wanted(c)
	return func(ctx context.Context, d *Delivery) (err error) {
		body := d.Body
		if inflates {
			if body, err = inflate.Body(body, d.ContentEncoding); err != nil {
				return BadMessage(err)
			}
		}
		v, err := c.Decode(body)
		if err != nil {
			return BadMessage(err)
		}
		return handle(ctx, v, d)
	}
}

// Typed encodes values for a [Publisher], which the caller still
// flushes and closes. It is safe for concurrent use.
type Typed[T any] struct {
	publisher *Publisher
	codec     codec.Codec[T]
}

// NewTyped returns a view of p that encodes with c. Messages get the codec's
// content type unless they or the publisher have one.
func NewTyped[T any](p *Publisher, c codec.Codec[T]) *Typed[T] {
	return &Typed[T]{publisher: p, codec: c}
}

// Send is [Publisher.Send] for m with v as its body.
func (t *Typed[T]) Send(ctx context.Context, m Message, v T) error {
	if err := t.encode(&m, v); err != nil {
		return err
	}
	return t.publisher.Send(ctx, m)
}

// SendAsync is [Publisher.SendAsync] for m with v as its body.
func (t *Typed[T]) SendAsync(ctx context.Context, m Message, v T, done func(error)) error {
	if err := t.encode(&m, v); err != nil {
		return err
	}
	return t.publisher.SendAsync(ctx, m, done)
}

func (t *Typed[T]) encode(m *Message, v T) (err error) {
	m.Body, err = t.codec.Append(nil, v)
	if err != nil {
		return fmt.Errorf("queue: encode: %w", err)
	}
	fallback(&m.ContentType, t.publisher.cfg.ContentType)
	fallback(&m.ContentType, t.codec.ContentType())
	return nil
}
