package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// ErrOutOfRange is a partition that no longer has what was read from it.
var ErrOutOfRange = errors.New("offset out of range")

// Recognise fails if the partition is not the stream that mark, a chunk of
// messages, came from. The broker gives streams no identity, so a chunk's offset,
// time and checksum stand for one. A zero mark passes.
func Recognise(ctx context.Context, node Node, partition string, mark wire.Chunk) error {
	if mark.Records == 0 {
		return nil
	}
	at := wire.OffsetSpec{Type: wire.OffsetAt, Value: mark.First}
	if chunk, _, err := node.Peek(ctx, at); err != nil || chunk == mark {
		return err
	}
	return askLeader(ctx, node, partition, mark.First, at, func(b conn.Bounds) bool { return b.First > mark.First || b.Chunk == mark })
}

// reached fails if the partition has never got as far as offset. The broker would
// take a subscription past the end to mean the next message, and not say so.
func reached(ctx context.Context, node Node, partition string, offset int64) error {
	return askLeader(ctx, node, partition, offset, wire.OffsetSpec{Type: wire.OffsetLast}, func(b conn.Bounds) bool { return offset <= max(b.LastChunk, b.Chunk.End()-1) })
}

// askLeader fails unless the leader's answer is good. A replica's word is not
// enough, since it may be catching up; and so may a leader that was just deposed.
func askLeader(ctx context.Context, node Node, partition string, offset int64, at wire.OffsetSpec, good func(conn.Bounds) bool) error {
	for looks := 1; ; looks++ {
		b, err := node.AskLeader(ctx, at)
		switch {
		case err != nil || good(b):
			return err
		case looks == 3:
			return errs.Final(errs.Errorf(ErrOutOfRange,
				"partition %q no longer has offset %d, so it was deleted and created again, or the stored offset is wrong: reset the group's offsets if it has any, and run again",
				partition, offset))
		case !retry.Sleep(ctx, time.Second):
			return context.Cause(ctx)
		}
	}
}
