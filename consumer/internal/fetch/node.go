// Package fetch turns a subscription into batches of messages. It grants credit,
// checks and parses chunks, applies the filter, finds gaps, and notices a
// subscription that has gone quiet. It knows nothing of groups or handlers.
//
// A chunk is summed piece by piece as it is read, and parsed in place. Credit covers the room that is left
// in the partition's share of the buffer, and reads a quarter of that share ahead over a short distance,
// rising to all of it at a round trip of 15 ms. If chunks suddenly grow past the credit already given, the
// subscription is closed until there is room. A subscription takes the broker's own entries too, so that a
// jump in offsets can only be a gap. One that goes quiet is checked against its node's statistics, because
// the broker does not always say when a replica has restarted under it. Start positions are turned into
// offsets first, so they mean the same after a reconnection. The broker gives a stream no identity, so
// every new attachment checks that the last chunk seen is still there, unchanged.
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
