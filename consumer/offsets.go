package consumer

import (
	"context"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// surveyWidth is how many partitions are asked at once.
const surveyWidth = 32

// PartitionLag is how far a group is behind in one partition.
type PartitionLag struct {
	Partition string
	// First is the oldest offset that retention has left, and Last the newest
	// message's, or -1 if there is no message.
	First, Last int64
	// Committed is the last offset that the group has handled, if Stored is true.
	// Otherwise it is -1.
	Committed int64
	Stored    bool
	// Lag counts the messages that are there and not committed. Beyond 1,000 messages, 4 MiB
	// or 20,000 offsets it is an upper bound, since the broker's own entries take up offsets too.
	Lag int64
	// Lost counts the offsets that retention has removed before the group committed them.
	Lost int64
}

// Lag reports how far a group is behind, whether or not it is running. Of cfg
// it uses Stream, Group, Partitions and Store. Without the Store of a group that has one, it
// goes by a copy in the broker, which can be 2 s behind.
func Lag(ctx context.Context, cluster *superstream.Cluster, cfg Config) ([]PartitionLag, error) {
	return survey(ctx, cluster, cfg, func(_ context.Context, lag PartitionLag, _ progress.Place) (PartitionLag, error) { return lag, nil })
}

// HasMembers reports whether any client is in a group on any partition of its stream,
// as an owner or a standby, busy or idle. It needs only read permission, stores nothing,
// and takes no partition from a member. The answer true can take 2 s. The members of a
// lost node count for as long as the broker waits for them. Of cfg it uses Stream and Group.
//
// It asks by joining the group for a moment. Warren's members that start meanwhile wait
// for that to end, but another client that joins in the same instant can be refused.
func HasMembers(ctx context.Context, cluster *superstream.Cluster, cfg Config) (bool, error) {
	if cfg.Group == "" {
		return false, errNoGroup
	}
	if err := cfg.checkNames(); err != nil {
		return false, err
	}
	stream, err := topology.Discover(ctx, cluster, cfg.Stream)
	if err != nil {
		return false, err
	}
	return group.HasMembers(ctx, access.Pool(cluster), stream, cfg.Group)
}

// OffsetChange is a group's move in one partition.
type OffsetChange struct {
	Partition string
	// From is the offset at which the group would have gone on, and To the one at
	// which it goes on after the reset.
	From, To int64
	// Beyond says that the position is an offset or a time that the partition has not
	// reached, so that To is its end.
	Beyond bool
}

// PlanReset returns what [Reset] would do, and changes nothing.
func PlanReset(ctx context.Context, cluster *superstream.Cluster, cfg Config, to Position) ([]OffsetChange, error) {
	if err := to.check(); err != nil {
		return nil, err
	}
	if to.kind == atLast {
		to = Next()
	}
	return survey(ctx, cluster, cfg, func(ctx context.Context, lag PartitionLag, place progress.Place) (OffsetChange, error) {
		if place.InStore && cfg.Store == nil {
			return OffsetChange{}, fmt.Errorf("group %q keeps its offsets in a store of its own, such as PostgreSQL, where a reset in the broker has no effect: call consumer.Reset with that Store", cfg.Group)
		}
		offset, err := to.resolve(ctx, access.Pool(cluster), lag.Partition, topology.Range{First: lag.First, Last: lag.Last})
		end := max(lag.Last+1, lag.First)
		return OffsetChange{
			Partition: lag.Partition, From: max(lag.Committed+1, lag.First), To: max(min(offset, end), lag.First),
			Beyond: to.kind == atOffset && offset > end || to.future(),
		}, err
	})
}

// Reset has a group go on from a position. [Last] and [Next] both leave it with
// nothing to read, and an offset outside a partition means its nearer end. Of
// cfg it uses Stream, Group, Partitions and Store. It creates a group that does not
// exist, and refuses one that keeps its offsets in a Store unless cfg has that.
//
// A pipeline stores what it reads after a reset again.
//
// It fails while the group has members, which would write over the reset, unless a
// [FencingStore] shuts them out. After any other error, some partitions may have been
// reset; it is safe to call again.
func Reset(ctx context.Context, cluster *superstream.Cluster, cfg Config, to Position) ([]OffsetChange, error) {
	if _, fenced := cfg.Store.(FencingStore); !fenced {
		running, err := HasMembers(ctx, cluster, cfg)
		if err != nil {
			return nil, err
		}
		if running {
			return nil, fmt.Errorf("group %q has members on %q, whose next commit would undo a reset, so nothing is changed: stop them first", cfg.Group, cfg.Stream)
		}
	}
	return ForceReset(ctx, cluster, cfg, to)
}

// ForceReset is [Reset] whether or not the group has members. It is for those of a lost
// node, which count for as long as the broker waits for them.
func ForceReset(ctx context.Context, cluster *superstream.Cluster, cfg Config, to Position) ([]OffsetChange, error) {
	changes, err := PlanReset(ctx, cluster, cfg, to)
	for _, change := range changes {
		err := renewEpoch(ctx, cluster, cfg.Group, change.Partition)
		if err == nil {
			err = move(ctx, cluster, &cfg, change.Partition, change.To-1)
		}
		if err != nil {
			return nil, fmt.Errorf("reset partition %q: %w", change.Partition, err)
		}
	}
	return changes, err
}

// move stores a group's offset from outside it.
func move(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string, offset int64) error {
	pool := access.Pool(cluster)
	err := withStore(ctx, cluster, cfg, partition, func(s Store) error {
		if err := s.Save(ctx, cfg.Group, partition, offset); err != nil || cfg.Store == nil {
			return err
		}
		_, err := origin{pool, cfg, partition}.adopt(ctx)
		return err
	})
	if err != nil || cfg.Store == nil {
		return err
	}
	return pool.AtLeader(ctx, partition, conn.Consuming, func(l *conn.Lease) error {
		return progress.Place{InStore: true, Stored: true, Offset: offset}.Put(l.Context(), l, cfg.Group)
	})
}

// renewEpoch gives a group's pipeline, if it has one, new producer names. Under the old
// ones, its destinations would drop the replay.
func renewEpoch(ctx context.Context, cluster *superstream.Cluster, group, partition string) error {
	return access.Pool(cluster).AtLeader(ctx, partition, conn.Consuming, func(l *conn.Lease) error {
		_, found, err := l.QueryOffset(ctx, note.Epoch(group), partition)
		if err != nil || !found {
			return err
		}
		return note.Put(l, note.Epoch(group), note.Kept|rand.Int64N(note.Kept))
	})
}

func withStore(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string, use func(Store) error) error {
	pool := access.Pool(cluster)
	if cfg.Store != nil {
		_, err := conn.Retry(ctx, pool, func() (struct{}, error) { return struct{}{}, use(cfg.Store) })
		return err
	}
	return pool.AtLeader(ctx, partition, conn.Consuming, func(l *conn.Lease) error { return use(brokerStore{l}) })
}

// survey finds each partition's lag, and makes a result of it.
func survey[T any](ctx context.Context, cluster *superstream.Cluster, cfg Config, result func(context.Context, PartitionLag, progress.Place) (T, error)) ([]T, error) {
	if cfg.Group == "" {
		return nil, errNoGroup
	}
	if err := cfg.checkNames(); err != nil {
		return nil, err
	}
	stream, err := topology.Discover(ctx, cluster, cfg.Stream)
	if err != nil {
		return nil, err
	}
	names, err := cfg.choose(stream.Names())
	if err != nil {
		return nil, err
	}
	results := make([]T, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(surveyWidth)
	for i, name := range names {
		group.Go(func() error {
			lag, place, err := lagOf(ctx, cluster, &cfg, name)
			if err == nil {
				results[i], err = result(ctx, lag, place)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

func lagOf(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string) (lag PartitionLag, place progress.Place, err error) {
	inStore, err := placeInStore(ctx, cluster, cfg, partition)
	if err != nil {
		return lag, place, err
	}
	err = access.Pool(cluster).AtLeader(ctx, partition, conn.Consuming, func(l *conn.Lease) error {
		ctx := l.Context()
		stats, err := l.Stats(ctx, partition)
		if err != nil {
			return err
		}
		first := max(stats.First, 0)
		if place = inStore; cfg.Store == nil {
			places, err := progress.Read(ctx, l, first, cfg.Group)
			if err != nil {
				return err
			}
			place = places[0]
		}
		newest, err := progress.Newest(ctx, l, stats) // The offset comes before the end, so that it is not beyond it.
		if err != nil {
			return err
		}
		lag = PartitionLag{Partition: partition, First: first, Last: newest.End() - 1, Committed: place.Committed(), Stored: place.Stored, Lost: place.Lost(first)}
		lag.Lag, err = progress.Unread(ctx, l, max(lag.Committed, first-1), newest)
		return err
	})
	return lag, place, err
}

// placeInStore is zero unless the group has a Store, with an offset of this stream.
func placeInStore(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string) (place progress.Place, err error) {
	if cfg.Store == nil {
		return place, nil
	}
	err = withStore(ctx, cluster, cfg, partition, func(s Store) error {
		offset, stored, err := s.Load(ctx, cfg.Group, partition)
		if err != nil || !stored {
			return err
		}
		found, err := origin{access.Pool(cluster), cfg, partition}.check(ctx)
		if err == nil && found != otherStream {
			place = progress.Place{Exists: true, InStore: true, Stored: true, Offset: offset}
		}
		return err
	})
	return place, err
}
