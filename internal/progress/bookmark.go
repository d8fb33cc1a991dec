// Package progress keeps how far a group has got in a partition. It reads and moves the
// group's place, in the broker or in a store, and computes its lag. All its leases are on
// the leader.
package progress

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Parse reads a bookmark.
func Parse(value int64) Place { return Place(note.ParseBookmark(value)) }

// value is the place as a bookmark.
func (p Place) value() int64 { return note.Place(p).Value() }

// Put stores the place as a group's bookmark, unless the partition has it already.
func (p Place) Put(ctx context.Context, l *conn.Lease, group string) error {
	value, _, err := l.QueryOffset(ctx, note.Bookmark(group), l.Stream())
	if err == nil && value != p.value() {
		err = l.StoreOffset(ctx, note.Bookmark(group), l.Stream(), p.value())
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
	l.SendOffset(note.Bookmark(group), l.Stream(), Place{Stored: true, Offset: offset}.value())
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
