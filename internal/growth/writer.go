package growth

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Writer is what one producer knows of its stream's growth. It is not safe for concurrent use.
type Writer struct {
	Pool *conn.Pool
	// Role picks the connection for notes.
	Role    conn.Role
	History *History
	// Stream is the super stream, and Name what the producer's sequences are kept under.
	Stream, Name string
	// Hashes says that the routing is the default.
	Hashes bool
	// Horizon, if not nil, gives the highest sequence that a former holder of the name can
	// have been given.
	Horizon func(context.Context) (uint64, error)
	// HasPeers says that the producer is one of a pipeline's. Moves then counts the times that
	// keys may have come to it from the others.
	HasPeers bool
	Moves    func(context.Context) (int, error)

	// First is the count that the stream began with, or 0 if that is not known.
	First  FirstCount
	counts []int // that its keys, or its name's, may have been routed by
}

// Routed is for a count that keys may have been routed by. The history has only those that
// a producer has switched to.
func (w *Writer) Routed(count int) {
	if !slices.Contains(w.counts, count) {
		w.counts = append(w.counts, count)
	}
}

// FirstCount is how many partitions a super stream had before any known growth. It is 0 if
// nobody has noted that.
type FirstCount int

// Grown reports whether a stream that has so many partitions now is known to have grown.
func (c FirstCount) Grown(partitions int) bool { return 0 < c && int(c) < partitions }

// ReadFirstCount asks the stream's first partition.
func ReadFirstCount(ctx context.Context, pool *conn.Pool, first string, role conn.Role) (FirstCount, error) {
	var count int
	err := pool.AtLeader(ctx, first, role, func(a *conn.Attachment) (err error) {
		count, err = note.FirstCount(a)
		return err
	})
	return FirstCount(count), err
}

// KeepFirstCount tells later producers that the stream has grown, if it has more than count
// partitions by then. It gives the first count that stands, which may be an earlier one.
func KeepFirstCount(ctx context.Context, pool *conn.Pool, first string, role conn.Role, count int) (FirstCount, error) {
	var stands int
	err := pool.AtLeader(ctx, first, role, func(a *conn.Attachment) (err error) {
		stands, err = note.KeepFirstCount(a, count)
		return err
	})
	if err != nil {
		return 0, err
	}
	return FirstCount(stands), nil
}

// BeforeGrowing notes a stream's count of partitions in its first. A producer that starts later
// learns from that that the stream has grown, and a pipeline with state where other clients may
// have routed a key.
func BeforeGrowing(ctx context.Context, pool *conn.Pool, first string, count int) error {
	return pool.AtLeader(ctx, first, conn.Tracking, func(a *conn.Attachment) error {
		if _, err := note.KeepFirstCount(a, count); err != nil {
			return err
		}
		return note.KeepHad(a, count)
	})
}
