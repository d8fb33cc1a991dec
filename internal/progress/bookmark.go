// Package progress keeps how far a group has got in a partition. It reads and moves the
// group's place, in the broker or in a store, and computes its lag. All its attachments are on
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
func (p Place) Put(ctx context.Context, a *conn.Attachment, group string) error {
	value, _, err := a.QueryOffset(ctx, note.Bookmark(group), a.Stream())
	if err == nil && value != p.value() {
		err = a.StoreOffset(ctx, note.Bookmark(group), a.Stream(), p.value())
	}
	if err != nil {
		return err
	}
	return a.AwaitCommit(ctx)
}

// Commit stores a group's offset in the broker, with its bookmark. It returns once both
// would outlive the leader.
func Commit(ctx context.Context, a *conn.Attachment, group string, offset int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.SendOffset(note.Bookmark(group), a.Stream(), Place{Stored: true, Offset: offset}.value())
	if err := a.StoreOffset(ctx, group, a.Stream(), offset); err != nil {
		return err
	}
	return a.AwaitCommit(ctx)
}

// Forget marks a group's bookmark as given up. No request deletes a note, so it stores the
// partition's end there, which retention removes no sooner than the group's offset.
func Forget(a *conn.Attachment, group string) error {
	end, _, err := ends(a)
	if err != nil {
		return err
	}
	return note.Put(a, note.Bookmark(group), end)
}

// ends gives an offset that is past every message, and the first offset.
func ends(a *conn.Attachment) (end, first int64, err error) {
	stats, err := a.Stats(a.Context(), a.Stream())
	if err != nil {
		return 0, 0, err
	}
	newest, err := Newest(a.Context(), a, stats)
	return max(stats.Last, newest.End()), stats.First, err
}
