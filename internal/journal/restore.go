package journal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// Restore follows Bind, in a pipeline with state. It shuts out former owners, and then visits
// changes which make the state that they have left. A journal that has had no state has none.
func (j *Journal) Restore(ctx context.Context, visit func(changes []byte) error) error {
	j.mu.Lock()
	last := j.whole
	j.mu.Unlock()
	if !j.found.Stateful {
		err := j.remove(ctx, last.Saved.Stream, last.Saved.Spare) // Those from before a reset.
		j.mu.Lock()
		defer j.mu.Unlock()
		j.head.Stateful, j.head.Saved = true, saved{Since: last.Link}
		return err
	}
	if err := j.record(ctx, last.Saved); err != nil {
		return err
	}
	if err := j.remove(ctx, last.Saved.Spare); err != nil {
		return err
	}
	return j.load(ctx, last, visit)
}

// load visits the changes that make the state at a position.
func (j *Journal) load(ctx context.Context, at position, visit func(changes []byte) error) error {
	s := at.Saved
	if s.Stream != 0 {
		end, _, err := j.replay(ctx, j.cfg.snapshotStream(s.Stream), position{Link: s.From}, s.Last, at.Salt, visit)
		if err == nil && end.ID != s.Last {
			err = j.cfg.Damaged(errShortened)
		}
		if err != nil {
			return err
		}
	}
	end, size, err := j.replay(ctx, j.name, position{Link: s.Since}, at.ID, at.Salt, visit)
	if j.grown.Add(size); err == nil && end.ID != at.ID {
		err = j.cfg.Damaged(errShortened)
	}
	return err
}

var errReplayed = errors.New("all is replayed")

// replay visits a salt's changes in a stream, from one position until the part with an ID or the
// stream's end. It gives the position that it got to, and the size of what it read.
func (j *Journal) replay(ctx context.Context, stream string, from position, last uint64, salt int64, visit func(changes []byte) error) (end position, size int64, err error) {
	c, next := chainAt(from), from.Next
	c.keep = maxRecord
	var unpacked []byte
	take := func(at note.Input, h *header, data []byte) (err error) {
		if next = at.Offset + 1; h.Identity != j.identity {
			return nil
		}
		if h.Packed {
			if unpacked, err = unpack(unpacked, data); err != nil {
				return j.cfg.Damaged(err)
			}
			data = unpacked
		}
		size += int64(len(data) + partOverhead)
		_, entries, err := c.add(at.Offset, h, data)
		for e := new(Entry); err == nil && len(entries) > 0 && h.Salt == salt; {
			if entries, err = e.Parse(entries); err == nil && e.Kind == Changes {
				if err := visit(e.Changes); err != nil {
					return err
				}
			}
		}
		switch {
		case err != nil:
			return j.cfg.Damaged(err)
		case last != 0 && c.whole.ID == last:
			return errReplayed
		}
		return nil
	}
	if last != 0 && from.ID == last {
		return from, 0, nil
	}
	err = j.insist(ctx, func() error {
		held, err := j.pool.Seek(ctx, stream, wire.OffsetSpec{Type: wire.OffsetLast})
		switch {
		case err != nil:
			return j.cfg.explain(err)
		case held.First > next:
			return j.cfg.Damaged(errOutrun)
		}
		return j.scan(ctx, consumer.Config{Stream: stream, Start: consumer.AtOffset(next), StopAtEnd: true}, new(atomic.Pointer[consumer.Consumer]), take)
	})
	if errors.Is(err, errReplayed) {
		err = nil
	}
	return c.whole, size, err
}

// latest gives a reader that owns nothing the position after the last record, and the group's salt.
func (j *Journal) latest(ctx context.Context) (end position, salt int64, err error) {
	defer context.AfterFunc(ctx, j.Stop)()
	s, err := j.survey(false)
	if j.identity = s.identity; err != nil || s.end == 0 {
		return end, s.salt, err
	}
	end, _, err = j.replay(ctx, j.name, s.checkpoint, 0, 0, nil)
	return end, s.salt, err
}

// ReadState visits changes which make the state in a journal, and writes nothing to that. It
// calls begin first, and again if an owner has moved the state meanwhile.
func (o Of) ReadState(ctx context.Context, cluster *superstream.Cluster, begin func(), visit func(changes []byte) error) error {
	j := New(Config{Of: o, Cluster: cluster, Share: MaxShare})
	defer j.Close()
	var (
		tried  saved
		failed error
	)
	for {
		end, salt, err := j.latest(ctx)
		switch begin(); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil || !end.Stateful || end.Salt != salt:
			return err
		case failed != nil && end.Saved == tried:
			return failed
		}
		if tried, failed = end.Saved, j.load(ctx, end, visit); failed == nil {
			return nil
		}
	}
}

// DeleteSnapshots removes the streams that a journal has its state in.
func (o Of) DeleteSnapshots(ctx context.Context, cluster *superstream.Cluster) error {
	j := New(Config{Of: o, Cluster: cluster, Share: MaxShare})
	defer j.Close()
	end, _, err := j.latest(ctx)
	numbers := []uint64{end.Saved.Stream, end.Saved.Spare}
	if errors.Is(err, ErrDamaged) || errors.Is(err, errLater) {
		numbers, err = j.namedSnapshots(ctx)
	}
	if err != nil {
		return err
	}
	return j.remove(ctx, numbers...)
}

// namedSnapshots lists the streams that any readable part names, whether or not that counts.
func (j *Journal) namedSnapshots(ctx context.Context) ([]uint64, error) {
	named := map[uint64]bool{}
	for _, start := range []consumer.Position{consumer.First(), consumer.Last()} { // A corrupt chunk ends the first.
		c, err := consumer.New(j.cluster, consumer.Config{
			Stream: j.name, Start: start, StopAtEnd: true, BufferBytes: j.cfg.Share, ReuseBuffers: true,
			OnFailure: consumer.FailurePolicy{Then: consumer.Skip}, OnGap: func(context.Context, consumer.Gap) {},
		})
		if err == nil {
			err = c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
				if h, _, err := parsePart(d.Body); err == nil {
					named[h.Saved.Stream], named[h.Saved.Spare] = true, true
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, wire.ErrCorrupt) {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(named)), nil
}
