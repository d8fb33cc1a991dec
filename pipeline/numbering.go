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

// input is a message's place in the source.
type input struct {
	offset int64
	epoch  uint64 // of the leader that stored it
	millis int64
}

// numbering is what the destination's first partition has noted for an outlet's name.
type numbering struct {
	// first is the first input with an output, of the latest epoch that has one. Its offset is
	// negative if that was not stored.
	first input
	begun bool
	// shift is added to the offsets of that epoch.
	shift uint64
	// dealtTo is the highest sequence from before the name had these notes. Those outputs were
	// hashed, or dealt out if they had no key, and a replay must do the same.
	dealtTo uint64
}

const millisBits, checkBits = 42, 16

func numberingNotes(name string) []string {
	return []string{note.Name("dealt", name), note.Name("shift", name), note.Name("input", name), note.Name("leader", name)}
}

// values are in the order of the names, which is the order in which they are stored.
func (n *numbering) values() []uint64 {
	leader := n.first.epoch<<millisBits | uint64(n.first.millis)
	return []uint64{n.dealtTo, n.shift, uint64(n.first.offset)<<checkBits | leader%(1<<checkBits), leader}
}

func (o *outlet) atFirstPartition(ctx context.Context, use func(*conn.Lease) error) error {
	return access.Pool(o.Cluster).AtLeader(ctx, o.producer.Load().Status()[0].Partition, conn.Tracking, use)
}

func (o *outlet) loadNumbering(ctx context.Context) (n numbering, err error) {
	err = o.atFirstPartition(ctx, func(l *conn.Lease) error {
		stored, err := l.QueryOffsets(l.Context(), l.Stream(), numberingNotes(o.name)...)
		if err != nil {
			return err
		}
		offset, leader := note.Narrow(stored[2].Offset), note.Narrow(stored[3].Offset)
		n = numbering{
			dealtTo: note.Narrow(stored[0].Offset), shift: note.Narrow(stored[1].Offset), begun: stored[3].Found,
			first: input{int64(offset >> checkBits), leader >> millisBits, int64(leader % (1 << millisBits))},
		}
		if (offset-leader)%(1<<checkBits) != 0 {
			n.first.offset = -1
		}
		return l.AwaitCommit(l.Context())
	})
	return n, err
}

func (o *outlet) storeNumbering(ctx context.Context, n, former numbering) error {
	return o.atFirstPartition(ctx, func(l *conn.Lease) error {
		names, was := numberingNotes(o.name), former.values()
		for i, value := range n.values() {
			if value == was[i] {
				continue
			}
			if _, _, err := l.PutOffset(l.Context(), names[i], l.Stream(), note.Wide(value)); err != nil {
				return err
			}
		}
		return l.AwaitCommit(l.Context())
	})
}

// number finds how the outputs of an input's epoch are numbered, or that all are stored.
func (o *outlet) number(ctx context.Context, in input) (n numbering, stored bool, err error) {
	if err := o.producer.Load().Flush(ctx); err != nil { // The notes will say that all of earlier epochs is stored.
		return n, false, err
	}
	for {
		if n, err = o.loadNumbering(ctx); err != nil {
			return n, false, err
		}
		if n.begun && in.epoch <= n.first.epoch {
			// A node that is restored from a backup counts its epochs again.
			remains, err := o.stage.remains(ctx, n.first)
			if stored = in.epoch < n.first.epoch && (remains || in.millis <= n.first.millis); stored || remains || err != nil {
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
		case !n.begun && highest > 0:
			n.dealtTo = highest | MaxOutputs
		case o.stage.unnoted: // The higher sequences are that owner's, for these very inputs.
		case highest > n.dealtTo && highest >= firstSequence(in.offset+int64(n.shift)):
			n.shift = highest>>indexBits - uint64(in.offset)
			access.Pool(o.Cluster).Log().Warn("the source has lost messages whose outputs are stored, and has new ones at their offsets", "partition", o.stage.partition, "offset", in.offset)
		}
		n.first, n.begun = in, true
		return n, false, o.storeNumbering(ctx, n, former)
	}
}

// highestSequence is over all of the destination's partitions.
func (o *outlet) highestSequence(ctx context.Context) (highest uint64, err error) {
	for _, s := range o.producer.Load().Status() {
		err := access.Pool(o.Cluster).AtLeader(ctx, s.Partition, conn.Tracking, func(l *conn.Lease) error {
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
func (s *stage) remains(ctx context.Context, in input) (remains bool, err error) {
	if in.offset < 0 {
		return true, nil
	}
	b, err := access.Pool(s.cluster).Seek(ctx, s.partition, wire.OffsetSpec{Type: wire.OffsetAt, Value: in.offset})
	return b.First > in.offset || b.Found && b.Chunk.Epoch == in.epoch && b.Chunk.Timestamp == in.millis, err
}
