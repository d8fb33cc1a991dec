package pipeline

import (
	"context"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
)

// An output's sequence comes from its input's offset, but a source that loses its end in a
// power cut gives those offsets out again. That takes a new leader. So before an outlet
// sends anything of a leader's epoch, it notes that epoch in the destination. If the
// destination has higher sequences by then, they are from inputs that are gone, and the
// offsets are shifted past them.

// indexBits is how many of a sequence's low bits number the outputs of one input.
const indexBits = 16

// With state there are timers and several sources, so the journal stands for the source, and each
// of its records for an input. recordBits is how many more bits number the outputs of one record.
const recordBits = 8

func (o *outlet) atFirstPartition(ctx context.Context, use func(*conn.Attachment) error) error {
	return access.Pool(o.Cluster).AtLeader(ctx, o.producer.Load().Status()[0].Partition, conn.Tracking, use)
}

func (o *outlet) loadNumbering(ctx context.Context) (n note.Numbering, err error) {
	err = o.atFirstPartition(ctx, func(l *conn.Attachment) (err error) {
		n, err = note.ReadNumbering(l, o.name)
		return err
	})
	return n, err
}

// number finds how the outputs of an input's epoch are numbered, or that all are stored.
func (o *outlet) number(ctx context.Context, in note.Input) (n note.Numbering, stored bool, err error) {
	if err := o.producer.Load().Flush(ctx); err != nil { // The notes will say that all of earlier epochs is stored.
		return n, false, err
	}
	for {
		if n, err = o.loadNumbering(ctx); err != nil {
			return n, false, err
		}
		if n.Begun && in.Epoch <= n.First.Epoch {
			// A node that is restored from a backup counts its epochs again.
			remains, err := o.sender.remains(ctx, n.First)
			if stored = in.Epoch < n.First.Epoch && (remains || in.Millis <= n.First.Millis); stored || remains || err != nil {
				return n, stored, err
			}
		}
		highest, err := o.highestSequence(ctx)
		if err != nil {
			return n, false, err
		}
		former, err := o.loadNumbering(ctx)
		if err != nil {
			return n, false, err
		}
		if former != n { // Another owner has begun the epoch, and some of the sequences may be its own.
			continue
		}
		switch {
		case !n.Begun && highest > 0:
			n.DealtTo = highest | MaxOutputs
		case o.sender.unnoted: // The higher sequences are that owner's, for these very inputs.
		case highest > n.DealtTo && highest >= firstSequence(in.Offset+int64(n.Shift)):
			n.Shift = highest>>indexBits - uint64(in.Offset)
			access.Pool(o.Cluster).Log().Warn("the source has lost messages whose outputs are stored, and has new ones at their offsets", "partition", o.sender.partition, "offset", in.Offset)
		}
		n.First, n.Begun = in, true
		return n, false, o.atFirstPartition(ctx, func(l *conn.Attachment) error { return note.PutNumbering(l, o.name, n, former) })
	}
}

// highestSequence is over all of the destination's partitions.
func (o *outlet) highestSequence(ctx context.Context) (highest uint64, err error) {
	for _, s := range o.producer.Load().Status() {
		err := access.Pool(o.Cluster).AtLeader(ctx, s.Partition, conn.Tracking, func(l *conn.Attachment) error {
			sequence, err := l.Sequence(l.Context(), o.name, l.Stream())
			highest = max(highest, sequence)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	return highest, nil
}

// remains reports whether an input is still in the source, unless retention has removed it.
func (s *sender) remains(ctx context.Context, in note.Input) (remains bool, err error) {
	if in.Offset < 0 {
		return true, nil
	}
	b, err := access.Pool(s.cluster).Seek(ctx, s.log, wire.OffsetSpec{Type: wire.OffsetAt, Value: in.Offset >> s.spread})
	return b.First > in.Offset>>s.spread || b.Found && b.Chunk.Epoch == in.Epoch && b.Chunk.Timestamp == in.Millis, err
}
