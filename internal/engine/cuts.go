package engine

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/cut"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

const (
	// noticedWithin is how long after a growth a producer may still end without having switched.
	noticedWithin = 10 * time.Minute
	// cutWidth is how many partitions are asked at once.
	cutWidth = 32
)

// follows says what a producer's next messages must be handled after.
type follows int

const (
	// allStored is all that is in the stream now.
	allStored follows = iota
	// predecessors is what other producers have routed by an earlier count.
	predecessors
	// earlierEras is predecessors, and what the producer's name has routed by an earlier count.
	earlierEras
	// firstEra is predecessors, for a name that has no earlier era.
	firstEra
)

// chooseCut gives the herald for a routing. A new cut makes readers wait for each other, so
// it is taken only if the stream's history has none that is late enough.
func (p *Producer) chooseCut(ctx context.Context, r *routing, after follows) (*herald, error) {
	history, err := p.history.Read(ctx, p.pool, r.names[0], p.noteRole())
	if err != nil {
		return nil, err
	}
	s := cut.Switch{Count: r.count}
	if after == earlierEras || after == firstEra {
		var moves int
		if p.outlet != nil {
			if moves, err = p.outlet.Moves(ctx); err != nil {
				return nil, err
			}
		}
		s.By = crc32.ChecksumIEEE(fmt.Append(nil, moves, " ", p.cfg.Name)) | 1
	}
	var enough bool
	counts := append([]int{p.firstCount, len(r.names)}, p.counts...)
	for _, former := range history {
		s.Cut = s.Cut.Max(former.Cut)
		counts = append(counts, former.Count)
		if former.Count == s.Count {
			s.Deadline = former.Deadline
			enough = enough || s.By != 0 && former.By == s.By || former.Final && (after == predecessors || after == firstEra)
		}
	}
	if p.hashes {
		slices.Sort(counts)
		s.Counts = slices.Compact(counts)
	}
	if !enough {
		err = p.takeCut(ctx, r, &s, after == predecessors || after == firstEra)
	}
	return newHerald(&s, p.cfg.Stream, len(r.names)), err
}

// noteCount is for a count that keys may have been routed by. The history has only those that
// a producer has switched to.
func (p *Producer) noteCount(count int) {
	if !slices.Contains(p.counts, count) {
		p.counts = append(p.counts, count)
	}
}

// takeCut moves a switch's cut up to the present, or else to its deadline, and keeps it.
func (p *Producer) takeCut(ctx context.Context, r *routing, s *cut.Switch, toDeadline bool) (err error) {
	if s.Deadline == 0 {
		if s.Deadline, err = p.beginHistory(ctx, r); err != nil {
			return err
		}
	}
	end := wire.OffsetSpec{Type: wire.OffsetLast}
	at := end
	if s.Final = s.Deadline < time.Now().UnixMilli(); s.Final && toDeadline {
		at = wire.OffsetSpec{Type: wire.OffsetTimestamp, Value: s.Deadline}
	}
	taken, err := p.positions(ctx, r, at)
	if err != nil {
		return err
	}
	s.Cut = taken.Max(s.Cut)[:len(taken)]
	if toDeadline && !s.Final && p.history.Crowded(s.Count) { // Any number of producers may start before the deadline.
		return nil
	}
	if s.From, err = p.positions(ctx, r, end); err != nil {
		return err
	}
	return p.history.Add(ctx, p.pool, r.names[0], p.noteRole(), *s)
}

// beginHistory comes before a count's first switch, and gives its deadline.
func (p *Producer) beginHistory(ctx context.Context, r *routing) (deadline int64, err error) {
	err = eachPartition(ctx, r, func(ctx context.Context, i int) error {
		return p.pool.AtLeader(ctx, r.names[i], p.noteRole(), cut.MarkGrown)
	})
	if err != nil {
		return 0, err
	}
	// The newest partition's oldest message is from after the growth.
	oldest, err := p.pool.Seek(ctx, r.names[r.count-1], wire.OffsetSpec{Type: wire.OffsetFirst})
	if oldest.Found {
		return oldest.Chunk.Timestamp + noticedWithin.Milliseconds(), err
	}
	return time.Now().Add(noticedWithin).UnixMilli(), err
}

// positions finds where each partition is at its end, or at a time.
func (p *Producer) positions(ctx context.Context, r *routing, at wire.OffsetSpec) (cut.Cut, error) {
	c := make(cut.Cut, len(r.names))
	return c, eachPartition(ctx, r, func(ctx context.Context, i int) error {
		b, err := p.pool.Seek(ctx, r.names[i], at)
		switch {
		case at.Type == wire.OffsetLast:
			c[i] = b.Chunk.End()
		case b.Found:
			c[i] = b.Chunk.First
		case err == nil: // It has had nothing since.
			b, err = p.pool.Seek(ctx, r.names[i], wire.OffsetSpec{Type: wire.OffsetLast})
			c[i] = b.Chunk.End()
		}
		return err
	})
}

// eachPartition passes over a partition that has been deleted.
func eachPartition(ctx context.Context, r *routing, do func(ctx context.Context, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cutWidth)
	for i := range r.names {
		group.Go(func() error {
			if err := do(ctx, i); !errors.Is(err, superstream.ErrNotFound) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}

// noteRole picks a connection for notes that the producer, or its pipeline, is likely to have.
func (p *Producer) noteRole() conn.Role {
	if p.outlet != nil {
		return conn.Tracking
	}
	return conn.Publishing
}
