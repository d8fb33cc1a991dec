package state

import (
	"context"
	"iter"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Entry is one key's value, timer or window, as it is stored.
type Entry struct {
	// Partition is the one whose owner has the key.
	Partition string
	// Name is the state's, and Kind is "value", "event timer", "clock timer" or "window".
	Name, Kind string
	Key        string
	// Value is as its codec encoded it. A timer has none.
	Value []byte
	// Start and End are a window's.
	Start, End time.Time
	// Due is when a timer fires or a value expires. Otherwise it is zero.
	Due time.Time
}

// Read gives the state of the pipeline that reads a stream as a group, from its journals, whether
// or not it is running. It needs only read permission. It holds one partition's state in memory at
// a time, and gives each as of one moment, with its keys in order. An error is the last pair.
func Read(ctx context.Context, cluster *superstream.Cluster, stream, group string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		partitions, err := shardsOf(ctx, cluster, stream, group)
		for i := 0; err == nil && i < len(partitions); i++ {
			var more bool
			if more, err = readShard(ctx, cluster, journal.Of{Stream: stream, Partition: partitions[i], Group: group, Stateful: true}, yield); err == nil && !more {
				return
			}
		}
		if err != nil {
			yield(Entry{}, err)
		}
	}
}

func shardsOf(ctx context.Context, cluster *superstream.Cluster, stream, group string) ([]string, error) {
	if err := access.CheckName("the group", group); err != nil {
		return nil, err
	}
	source, err := topology.Discover(ctx, cluster, stream)
	if err != nil {
		return nil, err
	}
	var shards int
	err = access.Pool(cluster).AtLeader(ctx, source.Partitions[0].Name, conn.Tracking, func(a *conn.Attachment) (err error) {
		shards, err = note.Shards(a, group)
		return err
	})
	if err == nil && shards <= 0 {
		err = errs.Errorf(superstream.ErrNotFound, "group %q has no state on %q: name the stream and the group in the pipeline's From", group, stream)
	}
	if err != nil {
		return nil, err
	}
	return source.Names()[:min(shards, len(source.Partitions))], nil
}

func readShard(ctx context.Context, cluster *superstream.Cluster, of journal.Of, yield func(Entry, error) bool) (more bool, err error) {
	var store *keyed.Store
	err = of.ReadState(ctx, cluster, func() { store = new(keyed.Store) }, func(changes []byte) error {
		if err := store.Restore(changes); err != nil {
			return of.Damaged(err)
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	store.TakeMarks()
	for item := range store.All {
		e := Entry{Partition: of.Partition, Name: item.Name, Kind: item.Kind.String(), Key: item.Key, Value: item.Value}
		if item.Kind != keyed.Window {
			if item.Due != keyed.Never {
				e.Due = time.UnixMilli(item.Due)
			}
			if !yield(e, nil) {
				return false, nil
			}
			continue
		}
		spans, err := parseSpans(item.Value)
		if err != nil {
			return false, of.Damaged(err)
		}
		for _, s := range spans {
			if e.Start, e.End, e.Value = time.UnixMilli(s.start), time.UnixMilli(s.end), s.value; !yield(e, nil) {
				return false, nil
			}
		}
	}
	return true, nil
}
