// Package fetch turns a subscription into batches of messages. It grants credit,
// checks and parses chunks, applies the filter, finds gaps, and notices a
// subscription that has gone quiet. It knows nothing of groups or handlers.
package fetch

import (
	"context"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
)

// Node is one partition on one node of the broker.
type Node interface {
	// Context ends when the node can no longer be used.
	Context() context.Context
	// Subscribe starts a subscription that has no credit.
	Subscribe(ctx context.Context, from int64, properties map[string]string, sink conn.Sink) (Subscription, error)
	Stats(ctx context.Context) (wire.Stats, error)
	// Peek gives the header of this node's first chunk of messages at a position.
	Peek(ctx context.Context, at wire.OffsetSpec) (wire.Chunk, bool, error)
	// AskLeader is Peek for an answer that cannot be behind.
	AskLeader(ctx context.Context, at wire.OffsetSpec) (conn.Bounds, error)
	// RoundTrip is the link's delay, without any queueing.
	RoundTrip() time.Duration
	// Sync returns once all that the broker had to send has arrived.
	Sync(ctx context.Context) error
}

// Subscription is a flow of chunks.
type Subscription interface {
	Credit(chunks int)
	Close()
}

// On returns the node of an attachment.
func On(attachment *conn.Attachment) Node { return attached{attachment} }

type attached struct{ *conn.Attachment }

func (l attached) Subscribe(ctx context.Context, from int64, properties map[string]string, sink conn.Sink) (Subscription, error) {
	return l.Attachment.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetAt, Value: from}, properties, sink)
}

func (l attached) Stats(ctx context.Context) (wire.Stats, error) {
	return l.Attachment.Stats(ctx, l.Stream())
}

func (l attached) AskLeader(ctx context.Context, at wire.OffsetSpec) (conn.Bounds, error) {
	return l.Pool().Seek(ctx, l.Stream(), at)
}
