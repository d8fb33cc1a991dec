package consumer

import (
	"context"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/superstream"
)

// Chunk is a run of messages that the broker stored together, up to
// [Config.BatchSize] of them. Call Next before each message. A chunk, and all the
// bytes that it gives, are valid only until the handler returns.
type Chunk fetch.View

// ChunkHandler is a [BatchHandler] that walks the messages where they lie. The
// chunk succeeds or fails as a whole, however much of it was looked at.
type ChunkHandler func(ctx context.Context, chunk *Chunk) error

// RunChunks is the fastest way to consume: it is RunBatch with nothing made or
// copied for each message. Middleware, a Filter, KeyFrom and MaxMessages work with it, at
// about the cost of RunBatch with ReuseBuffers.
func (c *Consumer) RunChunks(ctx context.Context, handle ChunkHandler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, dispatch.Handler{
		Walk: func(ctx context.Context, v *fetch.View) error { return handle(ctx, (*Chunk)(v)) },
		Batch: func(ctx context.Context, batch []superstream.Delivery) error {
			v := fetch.ViewOf(batch)
			return handle(ctx, (*Chunk)(&v))
		},
	})
}

func (c *Chunk) view() *fetch.View { return (*fetch.View)(c) }

// Next moves to the next message, and reports whether there is one.
func (c *Chunk) Next() bool { return c.view().Next() }

// Partition is the name of the stream that holds the chunk.
func (c *Chunk) Partition() string { return c.view().Partition() }

// Timestamp is when the broker stored the chunk.
func (c *Chunk) Timestamp() time.Time { return c.view().Stored() }

// Offset is the message's place in its partition.
func (c *Chunk) Offset() int64 { return c.view().Offset() }

// Body is the message's payload.
func (c *Chunk) Body() []byte { return c.view().Body() }

// Key is the message's key, as [superstream.Delivery.Key] gives it.
func (c *Chunk) Key() (key []byte, ok bool) {
	if d := c.view().Parsed(); d != nil {
		if key, ok := d.Key(); ok {
			return []byte(key), true
		}
	}
	return amqp10.Label(c.view().Raw(), amqp10.KeyAnnotation)
}

// Delivery is the message with all that can be read from it. It shares the chunk's bytes.
func (c *Chunk) Delivery() superstream.Delivery {
	if d := c.view().Parsed(); d != nil {
		return *d
	}
	return superstream.Delivery{Partition: c.Partition(), Offset: c.Offset(), Timestamp: c.Timestamp(), Body: c.Body(), Raw: c.view().Raw()}
}
