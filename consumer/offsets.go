package consumer

import (
	"context"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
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
	// Lag is 0 when the group has committed every message. Any other value is an
	// upper bound, since the broker's own entries take up offsets too.
	Lag int64
}

// Lag reports how far a group is behind, whether or not it is running. Of cfg
// it uses Stream, Group, Partitions and Store.
func Lag(ctx context.Context, cluster *superstream.Cluster, cfg Config) ([]PartitionLag, error) {
	return survey(ctx, cluster, cfg, func(_ context.Context, lag PartitionLag) (PartitionLag, error) { return lag, nil })
}

// OffsetChange is a group's move in one partition.
type OffsetChange struct {
	Partition string
	// From is the offset at which the group would have gone on, and To the one at
	// which it goes on after the reset.
	From, To int64
}

// PlanReset returns what [Reset] would do, and changes nothing.
func PlanReset(ctx context.Context, cluster *superstream.Cluster, cfg Config, to Position) ([]OffsetChange, error) {
	if err := to.check(); err != nil {
		return nil, err
	}
	if to.kind == atLast {
		to = Next()
	}
	return survey(ctx, cluster, cfg, func(ctx context.Context, lag PartitionLag) (OffsetChange, error) {
		offset, err := to.resolve(ctx, access.Pool(cluster), lag.Partition, topology.Range{First: lag.First, Last: lag.Last})
		return OffsetChange{Partition: lag.Partition, From: max(lag.Committed+1, lag.First), To: max(min(offset, lag.Last+1), lag.First)}, err
	})
}

// Reset has a group go on from a position. [Last] and [Next] both leave it with
// nothing to read, and an offset outside a partition means its nearer end. Of
// cfg it uses Stream, Group, Partitions and Store.
//
// A pipeline stores what it reads after a reset again.
//
// Stop the group's members first: a running one would write over the reset, and
// [HasMembers] says whether there is one.
// After an error, some partitions may have been reset; it is safe to call again.
func Reset(ctx context.Context, cluster *superstream.Cluster, cfg Config, to Position) ([]OffsetChange, error) {
	changes, err := PlanReset(ctx, cluster, cfg, to)
	for _, change := range changes {
		err := renewEpoch(ctx, cluster, cfg.Group, change.Partition)
		if err == nil {
			err = withStore(ctx, cluster, &cfg, change.Partition, func(s Store) error { return s.Save(ctx, cfg.Group, change.Partition, change.To-1) })
		}
		if err != nil {
			return nil, fmt.Errorf("reset partition %q: %w", change.Partition, err)
		}
	}
	return changes, err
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
func survey[T any](ctx context.Context, cluster *superstream.Cluster, cfg Config, result func(context.Context, PartitionLag) (T, error)) ([]T, error) {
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
			lag, err := lagOf(ctx, cluster, &cfg, name)
			if err == nil {
				results[i], err = result(ctx, lag)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

func lagOf(ctx context.Context, cluster *superstream.Cluster, cfg *Config, partition string) (PartitionLag, error) {
	lag := PartitionLag{Partition: partition}
	err := withStore(ctx, cluster, cfg, partition, func(s Store) (err error) {
		lag.Committed, lag.Stored, err = s.Load(ctx, cfg.Group, partition)
		return err
	})
	if err != nil {
		return lag, err
	}
	if !lag.Stored {
		lag.Committed = -1
	}
	s, err := topology.Offsets(ctx, cluster, partition)
	lag.First, lag.Last, lag.Lag = s.First, s.Last, max(s.Last-max(lag.Committed, s.First-1), 0)
	return lag, err
}
