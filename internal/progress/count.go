package progress

import (
	"context"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

const (
	// Counting fetches the chunks, so it stops at these, and is not tried over more offsets
	// than maxSpan.
	maxMessages, maxBytes, maxSpan = 1000, 4 << 20, 20_000
	// A walk has up to maxCredit chunks on their way, while they are small.
	maxCredit, smallChunk = 32, 64 << 10
	// chunkWait bounds the wait for a chunk that exists. A subscription can die without notice.
	chunkWait = 30 * time.Second
)

// Newest is the header of a partition's last chunk of messages, or zero if it has none.
func Newest(ctx context.Context, a *conn.Attachment, stats wire.Stats) (wire.Chunk, error) {
	if stats.Last < 0 {
		return wire.Chunk{}, nil
	}
	chunk, _, err := a.PeekCommitted(ctx, wire.OffsetSpec{Type: wire.OffsetLast})
	return chunk, err
}

// Unread counts the messages after the offset done, through the chunk newest. The broker's
// own entries take up offsets too, so a count that is past the limits is an upper bound.
func Unread(ctx context.Context, a *conn.Attachment, done int64, newest wire.Chunk) (int64, error) {
	unread := max(newest.End()-1-done, 0)
	if done+1 >= newest.First || unread > maxSpan {
		return unread, nil
	}
	var messages, bytes int64
	err := Walk(ctx, a, done+1, func(c wire.Chunk) bool {
		end := min(c.End(), newest.End())
		messages, bytes = messages+max(end-max(c.First, done+1), 0), bytes+int64(c.Size)
		unread = messages + newest.End() - end
		return end < newest.First && messages < maxMessages && bytes < maxBytes
	})
	return unread, err
}

// Walk gives visit the header of each chunk of messages from an offset, until it returns
// false. It must do so by the partition's last chunk.
func Walk(ctx context.Context, a *conn.Attachment, from int64, visit func(wire.Chunk) bool) error {
	ctx, cancel := a.Bind(ctx)
	defer cancel()
	chunks := make(chan wire.Chunk, maxCredit)
	sub, err := a.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetAt, Value: from}, nil, conn.Sink{Want: func(c wire.Chunk) bool {
		select {
		case chunks <- c:
		default: // It had no credit.
		}
		return false
	}})
	if err != nil {
		return err
	}
	defer sub.Close()
	sub.Credit(1)
	for window := 1; ; sub.Credit(1) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(chunkWait):
			return errs.Errorf(errs.ErrUnavailable, "the leader of stream %q has stopped delivering", a.Stream())
		case c := <-chunks:
			if !visit(c) {
				return nil
			}
			if c.Size < smallChunk && window < maxCredit {
				window++
				sub.Credit(1)
			}
		}
	}
}
