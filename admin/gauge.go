package admin

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/wire"
)

// smallPartition is the most offsets of a partition whose messages are counted.
const smallPartition = 1000

// gauge follows one partition. Every message and every stored offset changes the
// partition's statistics, so while those stay the same a look is one small request.
type gauge struct {
	name       string
	attachment *conn.Attachment // on the leader; nil before the first look and after a failure

	stats  wire.Stats
	groups []string // those that now has
	now    reading
	before reading
	err    error

	stored   []string   // the groups that the management API has listed here
	listedAt time.Time  // when it did
	listedOn wire.Stats // and the statistics before that
	unlisted error      // why it did not, the last time that it was asked
}

// reading is what a look has found. Its time is zero if it failed.
type reading struct {
	progress.Reading
	at      time.Time
	entries int64 // as in PartitionState
	groups  map[string]Progress
}

// read looks at the partition, and at the groups' offsets in it.
func (g *gauge) read(ctx context.Context, pool *conn.Pool, groups []string, ages bool) {
	g.before = g.now
	if g.attachment != nil {
		bound, cancel := g.attachment.Bind(ctx)
		g.err = g.readOn(bound, g.attachment, groups, ages)
		cancel()
		if g.err == nil {
			return
		}
		g.release()
	}
	g.now = reading{} // A new leader may have other offsets under the same statistics.
	recovery := conn.Recovery{Pool: pool, Stream: g.name, Role: conn.Consuming, OnLeader: true}
	g.attachment, g.err = recovery.Attach(ctx, func(a *conn.Attachment) error {
		if err := a.Serving(); err != nil {
			return err
		}
		return g.readOn(a.Context(), a, groups, ages)
	})
}

// fail records a look that was not made.
func (g *gauge) fail(err error) {
	g.release()
	g.now, g.err = reading{}, err
}

func (g *gauge) release() {
	if g.attachment != nil {
		g.attachment.Release()
		g.attachment = nil
	}
}

func (g *gauge) readOn(ctx context.Context, a *conn.Attachment, groups []string, ages bool) error {
	stats, err := a.Stats(ctx, g.name)
	if err != nil {
		return err
	}
	if !g.now.at.IsZero() && stats == g.stats && slices.Equal(groups, g.groups) {
		g.now.at = time.Now()
		return nil
	}
	next := reading{at: time.Now(), groups: make(map[string]Progress, len(groups))}
	next.Reading, err = progress.Measure(ctx, a, stats, g.now.Reading, groups...)
	if err != nil {
		return err
	}
	if next.Newest == g.now.Newest && next.First == g.now.First {
		next.entries = g.now.entries
	} else if span := next.Last() + 1 - next.First; span <= smallPartition {
		messages, err := progress.Unread(ctx, a, next.First-1, next.Newest)
		if err != nil {
			return err
		}
		next.entries = max(span, 0) - messages
	}
	for i, group := range groups {
		lag := next.Groups[i]
		p := Progress{Committed: lag.Place.Committed(), Stored: lag.Place.Stored, Lag: lag.Unread, Lost: lag.Lost}
		if s := lag.State; s.Role == note.Shard {
			p.State = &consumer.PartitionState{Restoring: s.Restoring, Bytes: s.Bytes, Late: s.Late}
		}
		if ages && p.Lag > 0 {
			if p.Oldest, err = g.oldest(ctx, a, group, next.Done(p.Committed)); err != nil {
				return err
			}
		}
		next.groups[group] = p
	}
	g.stats, g.groups, g.now = stats, groups, next
	return nil
}

// oldest is when the first message after an offset was stored.
func (g *gauge) oldest(ctx context.Context, a *conn.Attachment, group string, done int64) (time.Time, error) {
	if was := g.now.groups[group]; !was.Oldest.IsZero() && g.now.Done(was.Committed) == done {
		return was.Oldest, nil
	}
	chunk, found, err := a.PeekCommitted(ctx, wire.OffsetSpec{Type: wire.OffsetAt, Value: done + 1})
	if !found {
		return time.Time{}, err
	}
	return time.UnixMilli(chunk.Timestamp), nil
}

// rate is nil unless the look before this one succeeded too.
func (g *gauge) rate(from, to int64) *float64 {
	if g.before.at.IsZero() || !g.now.at.After(g.before.at) {
		return nil
	}
	return new(float64(max(to-from, 0)) / g.now.at.Sub(g.before.at).Seconds())
}

func (g *gauge) state() PartitionState {
	if g.err != nil {
		return PartitionState{Name: g.name, Last: -1, Err: g.err}
	}
	return PartitionState{Name: g.name, First: g.now.First, Last: g.now.Last(), entries: g.now.entries, Rate: g.rate(max(g.before.Last(), g.before.First-1), g.now.Last())}
}

func (g *gauge) progress(group string) Progress {
	p, ok := g.now.groups[group]
	if !ok {
		return Progress{Committed: -1}
	}
	if was, ok := g.before.groups[group]; ok { // What retention has removed meanwhile was not handled.
		p.Rate = g.rate(g.before.Done(was.Committed), g.before.Done(p.Committed))
	}
	return p
}
