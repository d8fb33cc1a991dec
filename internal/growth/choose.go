package growth

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

const (
	// noticedWithin is how long after a growth a producer may still end without having switched.
	noticedWithin = 10 * time.Minute
	// barrierWidth is how many partitions are asked at once.
	barrierWidth = 32
)

// Follows says what a producer's next messages must be handled after.
type Follows int

const (
	// AllStored is all that is in the stream now.
	AllStored Follows = iota
	// Predecessors is what other producers have routed by an earlier count.
	Predecessors
	// earlierGenerations is Predecessors, and what the producer's name has routed by an earlier count.
	earlierGenerations
	// firstGeneration is Predecessors, for a name that has no earlier generation.
	firstGeneration
)

// Choose gives the injector for routing over the first count of the partitions, or nil if there
// is nothing to wait for. A new barrier makes readers wait for each other, so it is taken only if the
// stream's history has none that is late enough.
func (w *Writer) Choose(ctx context.Context, partitions []string, count int, after Follows) (*Injector, error) {
	history, err := w.History.Read(ctx, w.Pool, partitions[0], w.Role)
	if err != nil {
		return nil, err
	}
	s := Switch{Count: count}
	if after == earlierGenerations || after == firstGeneration {
		var moves int
		if w.HasPeers {
			if moves, err = w.Moves(ctx); err != nil {
				return nil, err
			}
		}
		s.By = crc32.ChecksumIEEE(fmt.Append(nil, moves, " ", w.Name)) | 1
	}
	var enough bool
	counts := append([]int{int(w.First), len(partitions)}, w.counts...)
	for _, former := range history {
		s.Barrier = s.Barrier.Max(former.Barrier)
		counts = append(counts, former.Count)
		if former.Count == s.Count {
			s.Deadline = former.Deadline
			enough = enough || s.By != 0 && former.By == s.By || former.Final && (after == Predecessors || after == firstGeneration)
		}
	}
	if w.Hashes {
		slices.Sort(counts)
		s.Counts = slices.Compact(counts)
	}
	if !enough {
		err = w.takeBarrier(ctx, partitions, &s, after == Predecessors || after == firstGeneration)
	}
	return newInjector(&s, w.Stream, len(partitions)), err
}

// takeBarrier moves a switch's barrier up to the present, or else to its deadline, and keeps it.
func (w *Writer) takeBarrier(ctx context.Context, partitions []string, s *Switch, toDeadline bool) (err error) {
	if s.Deadline == 0 {
		if s.Deadline, err = w.beginHistory(ctx, partitions, s.Count); err != nil {
			return err
		}
	}
	end := wire.OffsetSpec{Type: wire.OffsetLast}
	at := end
	if s.Final = s.Deadline < time.Now().UnixMilli(); s.Final && toDeadline {
		at = wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: s.Deadline}
	}
	taken, err := w.positions(ctx, partitions, at)
	if err != nil {
		return err
	}
	s.Barrier = taken.Max(s.Barrier)[:len(taken)]
	if toDeadline && !s.Final && w.History.crowded(s.Count) { // Any number of producers may start before the deadline.
		return nil
	}
	if s.From, err = w.positions(ctx, partitions, end); err != nil {
		return err
	}
	return w.History.Add(ctx, w.Pool, partitions[0], w.Role, *s)
}

// beginHistory comes before a count's first switch, and gives its deadline.
func (w *Writer) beginHistory(ctx context.Context, partitions []string, count int) (deadline int64, err error) {
	err = eachPartition(ctx, partitions, func(ctx context.Context, i int) error {
		return w.Pool.AtLeader(ctx, partitions[i], w.Role, markGrown)
	})
	if err != nil {
		return 0, err
	}
	// The newest partition's oldest message is from after the growth.
	oldest, err := w.Pool.Seek(ctx, partitions[count-1], wire.OffsetSpec{Type: wire.OffsetFirst})
	if oldest.Found {
		return oldest.Chunk.Timestamp + noticedWithin.Milliseconds(), err
	}
	return time.Now().Add(noticedWithin).UnixMilli(), err
}

// positions finds where each partition is at its end, or at a time.
func (w *Writer) positions(ctx context.Context, partitions []string, at wire.OffsetSpec) (Barrier, error) {
	c := make(Barrier, len(partitions))
	return c, eachPartition(ctx, partitions, func(ctx context.Context, i int) error {
		b, err := w.Pool.Seek(ctx, partitions[i], at)
		switch {
		case at.Type == wire.OffsetLast:
			c[i] = b.Chunk.End()
		case b.Found:
			c[i] = b.Chunk.First
		case err == nil: // It has had nothing since.
			b, err = w.Pool.Seek(ctx, partitions[i], wire.OffsetSpec{Type: wire.OffsetLast})
			c[i] = b.Chunk.End()
		}
		return err
	})
}

// eachPartition passes over a partition that has been deleted.
func eachPartition(ctx context.Context, partitions []string, do func(ctx context.Context, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(barrierWidth)
	for i := range partitions {
		group.Go(func() error {
			if err := do(ctx, i); !errors.Is(err, superstream.ErrNotFound) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
