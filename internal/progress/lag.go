package progress

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
)

// Reading is what a partition holds at one look, and how far some groups are behind in it.
type Reading struct {
	// First is the oldest offset that retention has left.
	First int64
	// Newest is as [Newest] gives it.
	Newest wire.Chunk
	// Groups are in the order in which they were asked for.
	Groups []Lag
}

// Lag is how far one group is behind.
type Lag struct {
	Place Place
	// Unread counts the messages that are there and not committed, as [Unread] does.
	Unread int64
	// Lost counts the offsets that retention has removed ahead of the group.
	Lost int64
	// State is zero unless the group is a pipeline that has some.
	State note.State
}

// Last is the newest message's offset, or -1.
func (r Reading) Last() int64 { return r.Newest.End() - 1 }

// Done is the last offset that a group will not read, given what it has committed. What
// retention has removed counts.
func (r Reading) Done(committed int64) int64 { return max(committed, r.First-1) }

// Measure finds the groups' lag from what the broker holds. It does not count again what an
// earlier reading, which may be zero, has counted.
func Measure(ctx context.Context, a *conn.Attachment, stats wire.Stats, earlier Reading, groups ...string) (Reading, error) {
	places, err := Read(ctx, a, max(stats.First, 0), groups...)
	if err != nil {
		return Reading{}, err
	}
	r, err := measure(ctx, a, stats, earlier, places...)
	for i := 0; err == nil && i < len(groups); i++ {
		r.Groups[i].State, err = note.ReadState(a, groups[i])
	}
	return r, err
}

// measure reads the partition's end after the places were read, so that none is beyond it.
func measure(ctx context.Context, a *conn.Attachment, stats wire.Stats, earlier Reading, places ...Place) (Reading, error) {
	newest, err := Newest(ctx, a, stats)
	if err != nil {
		return Reading{}, err
	}
	r := Reading{First: max(stats.First, 0), Newest: newest}
	for _, place := range places {
		done := r.Done(place.Committed())
		unread, counted := r.counted(done, newest)
		if !counted {
			unread, counted = earlier.counted(done, newest)
		}
		if !counted {
			if unread, err = Unread(ctx, a, done, newest); err != nil {
				return Reading{}, err
			}
		}
		r.Groups = append(r.Groups, Lag{Place: place, Unread: unread, Lost: place.lost(r.First)})
	}
	return r, nil
}

// counted gives the count of messages after done and through newest, if the reading has it.
func (r Reading) counted(done int64, newest wire.Chunk) (unread int64, ok bool) {
	i := slices.IndexFunc(r.Groups, func(g Lag) bool { return r.Done(g.Place.Committed()) == done })
	if i < 0 || r.Newest != newest {
		return 0, false
	}
	return r.Groups[i].Unread, true
}
