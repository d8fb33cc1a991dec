// Package notebook gives the packages that hold only a cluster handle a stream's notes.
package notebook

import (
	"context"
	"slices"
	"strings"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Book is the notes of one partition.
type Book struct {
	pool      *conn.Pool
	partition string
}

// In opens a partition's notes.
func In(cluster *superstream.Cluster, partition string) Book {
	return Book{access.Pool(cluster), partition}
}

// Of opens the notes about a whole stream, which are in its first partition. A stream that
// is bound beside the partitions can be listed before them, and is passed over.
func Of(cluster *superstream.Cluster, stream topology.Stream) Book {
	names := stream.Names()
	first := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, stream.Name+"-") })
	return In(cluster, names[max(first, 0)])
}

// Get reads a note, or a group's offset.
func (b Book) Get(ctx context.Context, name string) (value int64, found bool, err error) {
	err = b.pool.AtLeader(ctx, b.partition, conn.Tracking, func(a *conn.Attachment) (err error) {
		value, found, err = a.QueryOffset(a.Context(), name, b.partition)
		return err
	})
	return value, found, err
}

// Put is [note.Put].
func (b Book) Put(ctx context.Context, name string, value int64) error {
	return b.pool.AtLeader(ctx, b.partition, conn.Tracking, func(a *conn.Attachment) error { return note.Put(a, name, value) })
}

// Has says which of the notes exist.
func (b Book) Has(ctx context.Context, names []string) (exist []bool, err error) {
	err = b.pool.AtLeader(ctx, b.partition, conn.Tracking, func(a *conn.Attachment) error {
		stored, err := a.QueryOffsets(a.Context(), b.partition, names...)
		if err != nil {
			return err
		}
		for _, s := range stored {
			exist = append(exist, s.Found)
		}
		return nil
	})
	return exist, err
}

// PutAll is Put for several notes, in any order.
func (b Book) PutAll(ctx context.Context, notes map[string]int64) error {
	return b.pool.AtLeader(ctx, b.partition, conn.Tracking, func(a *conn.Attachment) error {
		left := len(notes)
		for name, value := range notes {
			if left--; left == 0 { // The leader takes them in order, so the last one vouches for all.
				return note.Put(a, name, value)
			}
			a.SendOffset(name, b.partition, value)
		}
		return nil
	})
}

// Once is [note.Once].
func (b Book) Once(ctx context.Context, name string, value int64) (stands int64, err error) {
	err = b.pool.AtLeader(ctx, b.partition, conn.Tracking, func(a *conn.Attachment) (err error) {
		stands, err = note.Once(a, name, value)
		return err
	})
	return stands, err
}

// Identity is [note.Identity].
func (b Book) Identity(ctx context.Context) (int64, error) {
	return note.Identity(ctx, b.pool, b.partition)
}
