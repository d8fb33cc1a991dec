package pipeline

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/retry"
)

// recheckEvery is how many reports go by before one reads back what is stored. A former owner's may land late.
const recheckEvery = 10

// reporter is what a shard knows to be stored of that which lag and resets go by: the group's
// offsets in the partitions that it reads without a group, and the notes on its state.
type reporter struct {
	state   *note.State
	offsets map[*input]int64
}

// keepReporting also syncs the journal, if the group's commits have not.
func (s *shard) keepReporting() error {
	interval := s.from.CommitInterval
	if interval <= 0 {
		interval = time.Second
	}
	for round := 0; ; round++ {
		if round%recheckEvery == 0 {
			s.reporter = reporter{offsets: map[*input]int64{}}
		}
		err := s.chore(s.intake, func() error {
			if time.Since(s.lastSync) < interval {
				return nil
			}
			return s.sync(s.intake)
		})
		if err == nil {
			err = s.report(s.intake)
		}
		if err != nil && !journal.Passing(err) {
			return err
		}
		if !retry.Sleep(s.intake, interval) {
			return nil
		}
	}
}

func (s *shard) report(ctx context.Context) error {
	var inputs []*input
	s.merge.update(func() { inputs = s.merge.inputs })
	err := s.reportState(ctx)
	for _, in := range inputs {
		next := in.synced.Load()
		if stored, known := s.reporter.offsets[in]; in == s.main || in.index%s.surveyor.shards != s.index || next < 0 || known && stored == next {
			continue
		}
		err = cmp.Or(err, s.reportOffset(ctx, in, next))
	}
	return err
}

func (s *shard) reportState(ctx context.Context) error {
	state := note.State{Role: note.Shard, Bytes: s.size.Load(), Late: s.lateCount.Load()}
	if s.reporter.state != nil && *s.reporter.state == state {
		return nil
	}
	return s.atLeader(ctx, s.partition, func(a *conn.Attachment) (err error) {
		if err = s.putState(a, state); err == nil {
			s.reporter.state = &state
		}
		return err
	})
}

func (s *shard) putState(a *conn.Attachment, state note.State) error {
	former, err := note.ReadState(a, s.from.Group)
	if err != nil {
		return err
	}
	return note.PutState(a, s.from.Group, state, former)
}

func (s *shard) reportOffset(ctx context.Context, in *input, next int64) error {
	return s.atLeader(ctx, in.name, func(a *conn.Attachment) (err error) {
		var stored conn.StoredOffset
		if _, known := s.reporter.offsets[in]; !known {
			role := note.Joined
			if in.source.number == 0 {
				role = note.Added
			}
			if err := s.putState(a, note.State{Role: role}); err != nil {
				return err
			}
			if stored.Offset, stored.Found, err = a.QueryOffset(a.Context(), s.from.Group, in.name); err != nil {
				return err
			}
		}
		if !stored.Found || stored.Offset != next-1 {
			err = progress.Commit(a.Context(), a, s.from.Group, next-1)
		}
		if err == nil {
			s.reporter.offsets[in] = next
		}
		return err
	})
}
