package conn

import (
	"context"
	"time"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// scanCredit is how many chunks a scan asks for at a time.
const scanCredit = 64

// Tracked is a chunk of any kind, with the publishers' sequences that it records.
type Tracked struct {
	wire.Chunk
	Sequences []wire.Sequence
}

// Scan visits the chunks from the one that holds an offset to the one that holds another,
// which must be committed. If retention has removed those, it visits the first that is left.
//
// A kill can leave a snapshot in a segment's file and not in its index, and the next leader
// then writes another behind it. The broker gives the stale one to a reader that comes from the
// segment before, and then ends its connection. So each snapshot is asked for by its offset.
func (p *Pool) Scan(ctx context.Context, stream string, from, to int64, visit func(Tracked)) error {
	for {
		began := from
		err := p.AtLeader(ctx, stream, Consuming, func(a *Attachment) (err error) {
			for err == nil && from <= to {
				start := from
				err = a.scan(from, to, func(t Tracked) bool {
					if t.Snapshot && from > start {
						return false
					}
					visit(t)
					from = t.End()
					return from <= to
				})
			}
			return err
		})
		if !errs.Retryable(err) || from == began {
			return err
		}
	}
}

// scan visits chunks for as long as that returns true, and asks for no more than can be up to an offset.
func (a *Attachment) scan(from, to int64, visit func(Tracked) bool) error {
	type arrival struct {
		wire.Chunk
		tracking []byte
	}
	arrivals := make(chan arrival, scanCredit)
	var entries []byte
	sub, err := a.Subscribe(a.ctx, wire.OffsetSpec{Type: wire.OffsetAt, Value: from}, map[string]string{"chunk_selector": "all"}, Sink{
		Want:  func(c wire.Chunk) bool { return !c.User },
		Chunk: func(_ wire.Chunk, buf *bufpool.Buffer, _ uint32) { entries = buf.B },
		Trailer: func(c wire.Chunk, tracking []byte) {
			if !c.User {
				tracking, _, _ = wire.CutMessage(entries)
			}
			select {
			case arrivals <- arrival{c, tracking}:
			default:
				a.Fail(errs.Errorf(wire.ErrCorrupt, "the broker sent more chunks of stream %q than were asked for", a.stream))
			}
		},
	})
	if err != nil {
		return err
	}
	defer sub.Close()
	for credit := 0; ; credit-- {
		if credit == 0 {
			credit = int(min(max(to-from+1, 1), scanCredit))
			sub.Credit(credit)
		}
		select {
		case got := <-arrivals:
			sequences, err := wire.Sequences(got.tracking, got.Snapshot)
			if err != nil {
				return err
			}
			if from = got.End(); !visit(Tracked{got.Chunk, sequences}) {
				return nil
			}
		case <-time.After(a.cfg.Timeout):
			return errs.Errorf(errs.ErrUnavailable, "stream %q did not deliver offset %d within %v", a.stream, from, a.cfg.Timeout)
		case <-a.ctx.Done():
			return context.Cause(a.ctx)
		}
	}
}

// ChunkAt gives the committed chunk that holds an offset, or else the first that retention has left.
func (a *Attachment) ChunkAt(offset int64) (chunk Tracked, err error) {
	err = a.scan(offset, offset, func(t Tracked) bool { chunk = t; return false })
	return chunk, err
}
