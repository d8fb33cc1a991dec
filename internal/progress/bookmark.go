// Package progress keeps how far a group has got in a partition. It reads and moves the
// group's place, in the broker or in a store, and computes its lag. All its leases are on
// the leader.
package progress

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// A bookmark is a copy of a group's [Place], kept as a note. Retention leaves it, and it is
// there for a group whose offsets are in a store of its own.
//
// It has these bits beside note.Kept, and below them the offset plus 1.
const (
	inStoreBit = 1 << 61
	storedBit  = 1 << 60
)

// Parse reads a bookmark. One below note.Kept is of a group that was forgotten.
func Parse(value int64) Place {
	if value < note.Kept {
		return Place{}
	}
	return Place{Exists: true, InStore: value&inStoreBit != 0, Stored: value&storedBit != 0, Offset: value&(storedBit-1) - 1}
}

// Value is the place as a bookmark.
func (p Place) Value() int64 {
	value := note.Kept | (min(max(p.Offset, -1), storedBit-2) + 1)
	if p.InStore {
		value |= inStoreBit
	}
	if p.Stored {
		value |= storedBit
	}
	return value
}

// Put stores the place as a group's bookmark, unless the partition has it already.
func (p Place) Put(ctx context.Context, l *conn.Lease, group string) error {
	value, _, err := l.QueryOffset(ctx, note.Bookmark(group), l.Stream())
	if err == nil && value != p.Value() {
		err = l.StoreOffset(ctx, note.Bookmark(group), l.Stream(), p.Value())
	}
	if err != nil {
		return err
	}
	return l.AwaitCommit(ctx)
}

// Commit stores a group's offset in the broker, with its bookmark. It returns once both
// would outlive the leader.
func Commit(ctx context.Context, l *conn.Lease, group string, offset int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	l.SendOffset(note.Bookmark(group), l.Stream(), Place{Stored: true, Offset: offset}.Value())
	if err := l.StoreOffset(ctx, group, l.Stream(), offset); err != nil {
		return err
	}
	return l.AwaitCommit(ctx)
}

// Forget marks a group's bookmark as given up. No request deletes a note, so it stores the
// partition's end there, which retention removes no sooner than the group's offset.
func Forget(l *conn.Lease, group string) error {
	stats, err := l.Stats(l.Context(), l.Stream())
	if err != nil {
		return err
	}
	newest, err := Newest(l.Context(), l, stats)
	if err != nil {
		return err
	}
	return note.Put(l, note.Bookmark(group), max(stats.Last, newest.End()))
}
