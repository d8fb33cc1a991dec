package consumer

import (
	"context"
	"strconv"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/topology"
)

// Position is a place in a partition. Its zero value is [First].
//
// A new group notes where it began, so that a restart with Next() does not skip what arrived in between. It
// notes no start for First() at offset 0, or for an offset that the partition has not reached. In those
// cases, a later run's Start applies until the group has committed.
type Position struct {
	kind  positionKind
	value int64 // an offset, a count, or milliseconds since the epoch
}

type positionKind uint8

const (
	atFirst positionKind = iota
	atLast
	atNext
	atOffset
	atTime
	atTail
)

// First is the oldest message that retention has left.
func First() Position { return Position{} }

// Last is the newest message at the moment that the run starts.
func Last() Position { return Position{kind: atLast} }

// Next is the first message stored after the run starts. It is fixed by the
// time that the partition is assigned, or its status shows it connected.
func Next() Position { return Position{kind: atNext} }

// AtOffset is the first message at or after an offset. If the partition has
// not got that far, the consumer waits until it has.
func AtOffset(offset int64) Position { return Position{atOffset, offset} }

// AtTime is the first message that the broker stored at or after t.
func AtTime(t time.Time) Position { return Position{atTime, max(t.UnixMilli(), 0)} }

// Tail is the first of a partition's newest n messages at the moment that the run
// starts, or its oldest message if it has fewer. Finding it reads those messages once.
func Tail(n int64) Position { return Position{atTail, n} }

// String gives "first", "last", "next", an offset, a time in RFC 3339, or "tail" and a count.
func (p Position) String() string {
	switch p.kind {
	case atOffset:
		return strconv.FormatInt(p.value, 10)
	case atTime:
		return time.UnixMilli(p.value).UTC().Format(time.RFC3339Nano)
	case atTail:
		return "tail " + strconv.FormatInt(p.value, 10)
	default:
		return [...]string{"first", "last", "next"}[p.kind]
	}
}

func (p Position) check() error {
	if p.kind == atOffset && p.value < 0 {
		return errs.Invalid("the position is offset %d: offsets start at 0", p.value)
	}
	if p.kind == atTail && p.value < 0 {
		return errs.Invalid("the position is the last %d messages: use 0 or more", p.value)
	}
	return nil
}

// relative reports whether the position means something else at every moment.
func (p Position) relative() bool { return p.kind == atLast || p.kind == atNext || p.kind == atTail }

// future reports whether the position is a time that has not come yet.
func (p Position) future() bool { return p.kind == atTime && p.value > time.Now().UnixMilli() }

// resolve turns the position into an offset, so that it means the same after
// any reconnection. The range must have been taken before the call.
func (p Position) resolve(ctx context.Context, pool *conn.Pool, partition string, s topology.Range) (int64, error) {
	switch p.kind {
	case atFirst:
		return s.First, nil
	case atOffset:
		return p.value, nil
	case atLast:
		return max(s.Last, s.First), nil
	case atTime:
		b, err := pool.Seek(ctx, partition, wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: p.value})
		if err != nil || b.Found {
			return b.Chunk.First, err
		}
	case atTail:
		return countBack(ctx, pool, partition, s, p.value)
	case atNext:
	}
	return max(s.Last+1, s.First), nil
}

// through is the last offset that a run reads if it stops at the position.
func (p Position) through(ctx context.Context, pool *conn.Pool, partition string, s topology.Range) (int64, error) {
	switch p.kind {
	case atOffset:
		return min(p.value, s.Last), nil
	case atTime:
		after, err := Position{atTime, p.value + 1}.resolve(ctx, pool, partition, s)
		return min(after-1, s.Last), err
	default:
		return s.Last, nil
	}
}
