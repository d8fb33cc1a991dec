package progress

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Place is where a group stands in a partition.
type Place note.Place

// Committed is the last offset that the group has handled, or -1.
func (p Place) Committed() int64 {
	if !p.Stored {
		return -1
	}
	return p.Offset
}

// lost counts the offsets that retention has removed ahead of the group, in a partition
// that starts at first.
func (p Place) lost(first int64) int64 {
	if !p.Exists {
		return 0
	}
	return max(first-1-p.Offset, 0)
}

// Read finds the groups' places in a partition that starts at first.
func Read(ctx context.Context, a *conn.Attachment, first int64, groups ...string) ([]Place, error) {
	var names []string
	for _, group := range groups {
		names = append(names, group, note.Bookmark(group), note.Deleted(group))
	}
	found, err := a.QueryOffsets(ctx, a.Stream(), names...)
	if err != nil {
		return nil, err
	}
	places := make([]Place, len(groups))
	for i, group := range groups {
		offset, bookmark := found[3*i], Parse(found[3*i+1].Offset)
		switch {
		case deleted(found[3*i+1], found[3*i+2]):
		case bookmark.InStore:
			places[i] = bookmark
		case offset.Found:
			places[i] = Place{Exists: true, Stored: true, Offset: offset.Offset}
		case bookmark.Exists:
			places[i] = bookmark.Outlived(first)
		default:
			if places[i], err = traces(ctx, a, group); err != nil {
				return nil, err
			}
		}
	}
	return places, nil
}

// Outlived is the bookmark of a group whose offset is gone from the broker. That offset was
// before first, even if a client that keeps no bookmark has stored it.
func (p Place) Outlived(first int64) Place {
	p.Offset = min(p.Offset, first-1)
	return p
}

// traces finds a group that has neither an offset nor a bookmark: one that has yet to own
// the partition, or whose members keep no bookmarks.
func traces(ctx context.Context, a *conn.Attachment, group string) (Place, error) {
	found, err := a.QueryOffsets(ctx, a.Stream(), note.Start(group), note.Heartbeat(group))
	switch {
	case err != nil:
		return Place{}, err
	case found[0].Found:
		return Place{Exists: true, Stored: true, Offset: note.ParseStart(found[0].Offset) - 1}, nil
	}
	return Place{Exists: found[1].Found, Offset: -1}, nil
}
