package consumer

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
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
	// State is what the partition's owner has last said of it, if the group is a pipeline that
	// keeps state there. Otherwise it is nil.
	State *PartitionState
}

// Lag reports how far a group is behind, whether or not it is running. Of cfg
// it uses Stream, Group, Partitions and Store. Without the Store of a group that has one, it
// goes by a copy in the broker, which can be 2 s behind.
func Lag(ctx context.Context, cluster *superstream.Cluster, cfg Config) ([]PartitionLag, error) {
	return survey(ctx, cluster, cfg, func(_ context.Context, lag PartitionLag, _ progress.Lag) (PartitionLag, error) { return lag, nil })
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
	return survey(ctx, cluster, cfg, func(ctx context.Context, lag PartitionLag, at progress.Lag) (OffsetChange, error) {
		if at.Place.InStore && cfg.Store == nil {
			return OffsetChange{}, fmt.Errorf("group %q keeps its offsets in a store of its own, such as PostgreSQL, where a reset in the broker has no effect: call consumer.Reset with that Store", cfg.Group)
		}
		offset, err := to.resolve(ctx, access.Pool(cluster), lag.Partition, topology.Range{First: lag.First, Last: lag.Last})
		end := max(lag.Last+1, lag.First)
		if err == nil {
			err = cfg.checkReset(at.State.Role, offset <= lag.First || lag.Last < lag.First)
		}
		return OffsetChange{
			Partition: lag.Partition, From: max(lag.Committed+1, lag.First), To: max(min(offset, end), lag.First),
			Beyond: to.kind == atOffset && offset > end || to.future(),
		}, err
	})
}

// checkReset refuses what would leave a pipeline's state at another position than its offsets.
func (cfg *Config) checkReset(role note.Role, toFirst bool) error {
	switch {
	case role == note.Joined:
		return errs.Invalid("group %q is a pipeline that reads %q with another stream, and keeps its place in its state: reset the group on the stream in its From", cfg.Group, cfg.Stream)
	case role != note.Stateless && (!toFirst || len(cfg.Partitions) > 0):
		return errs.Invalid("group %q is a pipeline with state, which is not kept as of other positions: reset all of %q to first, which builds the state afresh, or start a new group with empty state", cfg.Group, cfg.Stream)
	}
	return nil
}

// Reset has a group go on from a position. [Last] and [Next] both leave it with
// nothing to read, and an offset outside a partition means its nearer end. Of
// cfg it uses Stream, Group, Partitions and Store. It creates a group that does not
// exist, and refuses one that keeps its offsets in a Store unless cfg has that.
//
// A pipeline stores what it reads after a reset again. One with state can only be reset as a
// whole to [First], and then builds its state afresh.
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
		if err := cfg.stored(cluster).Reset(ctx, change.Partition, change.To-1); err != nil {
			return nil, fmt.Errorf("reset partition %q: %w", change.Partition, err)
		}
	}
	return changes, err
}

// survey finds each partition's lag, and makes a result of it.
func survey[T any](ctx context.Context, cluster *superstream.Cluster, cfg Config, result func(context.Context, PartitionLag, progress.Lag) (T, error)) ([]T, error) {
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
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(surveyWidth)
	for i, name := range names {
		visits.Go(func() error {
			r, err := cfg.stored(cluster).Measure(ctx, name)
			if err != nil {
				return err
			}
			g := r.Groups[0]
			lag := PartitionLag{Partition: name, First: r.First, Last: r.Last(), Committed: g.Place.Committed(), Stored: g.Place.Stored, Lag: g.Unread, Lost: g.Lost}
			if g.State.Role == note.Shard {
				lag.State = &PartitionState{Restoring: g.State.Restoring, Bytes: g.State.Bytes, Late: g.State.Late}
			}
			results[i], err = result(ctx, lag, g)
			return err
		})
	}
	if err := visits.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}
