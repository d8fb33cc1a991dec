package progress

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Delete has a group start afresh in a partition, and leaves all that it has stored there to
// retention. It is safe to call again.
func Delete(a *conn.Attachment, group string) error {
	end, first, err := ends(a)
	if err != nil {
		return err
	}
	// The offset is for clients that do not know of the mark, and would go on from it.
	for _, n := range []struct {
		name  string
		value int64
	}{{note.Deleted(group), end}, {note.Bookmark(group), end}, {group, max(first-1, 0)}} {
		if err := a.StoreOffset(a.Context(), n.name, a.Stream(), n.value); err != nil {
			return err
		}
	}
	return note.ExpireGroup(a, group, end)
}

func deleted(bookmark, mark conn.StoredOffset) bool { return mark.Found && mark == bookmark }

// Revive has the owner of a partition take up a group that was deleted, and reports whether the
// group was. Storing a bookmark then ends that. Given where the partition ended at the deletion,
// start says where the group begins.
func Revive(ctx context.Context, a *conn.Attachment, group string, start func(deletedAt int64) int64) (bool, error) {
	found, err := a.QueryOffsets(ctx, a.Stream(), note.Bookmark(group), note.Deleted(group))
	if err != nil || !deleted(found[0], found[1]) {
		return false, err
	}
	if err := note.RenewSalt(ctx, a, group); err != nil {
		return false, err
	}
	return true, note.Put(a, group, start(found[1].Offset)-1)
}

// HasTraces reports whether a group has an offset or a bookmark, even as one that is forgotten or deleted.
func HasTraces(a *conn.Attachment, group string) (bool, error) {
	found, err := a.QueryOffsets(a.Context(), a.Stream(), group, note.Bookmark(group), note.Start(group), note.Heartbeat(group), note.Salt(group))
	return err == nil && slices.ContainsFunc(found, func(s conn.StoredOffset) bool { return s.Found }), err
}
