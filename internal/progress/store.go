package progress

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Store is the consumer's interface of that name.
type Store interface {
	Load(ctx context.Context, group, partition string) (offset int64, ok bool, err error)
	Save(ctx context.Context, group, partition string, offset int64) error
}

// BrokerStore keeps offsets in the partitions themselves.
type BrokerStore struct{ Leader *conn.Attachment }

// Load gives the bookmark in place of an offset that retention has removed.
func (s BrokerStore) Load(ctx context.Context, group, partition string) (int64, bool, error) {
	found, err := s.Leader.QueryOffsets(ctx, partition, group, note.Bookmark(group))
	if err != nil {
		return 0, false, err
	}
	bookmark := Parse(found[1].Offset)
	if found[0].Found || !bookmark.Stored || bookmark.InStore {
		return found[0].Offset, found[0].Found, nil
	}
	stats, err := s.Leader.Stats(ctx, partition)
	return bookmark.Outlived(max(stats.First, 0)).Offset, true, err
}

// Save is [Commit].
func (s BrokerStore) Save(ctx context.Context, group, _ string, offset int64) error {
	return Commit(ctx, s.Leader, group, offset)
}
