package pipeline

import (
	"context"
	"errors"
	"slices"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/placement"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// keyless is where an output goes if it has no key, or nil if it is to be dealt out.
func (o *outlet) keyless(sequence uint64, partitions int) []int {
	if sequence <= o.dealtTo {
		return nil
	}
	return placement.ByHash(&superstream.Message{}, o.sender.partition, partitions)
}

// positionOf is where an output that is dealt out comes in the round.
func positionOf(sequence uint64) uint64 { return sequence>>indexBits + sequence%(1<<indexBits) }

// byBindingKey is the default routing for a destination that has binding keys of its own.
// An output that it cannot place ends the run, since no routing was chosen for it.
func byBindingKey(source string) partition.Strategy {
	return func(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
		indexes, err := placement.ByKey(ctx, &msg, source, layout)
		if errors.Is(err, partition.ErrUnroutable) {
			err = errs.Invalid("its partitions have binding keys, and an output of %q fits none (%w): give it one, or set the routing to hash", source, err)
		}
		return indexes, err
	}
}

// route is the target's routing, but for the outputs that were first sent without it.
func (o *outlet) route(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
	if msg.Sequence <= o.dealtTo {
		return partition.Hash()(ctx, msg, layout)
	}
	// An output that had a route before the destination grew may be stored there.
	if indexes, err := o.routing(ctx, msg, beforeGrowth{layout}); !errors.Is(err, partition.ErrUnroutable) {
		return indexes, err
	}
	return o.routing(ctx, msg, layout)
}

// beforeGrowth is a layout without the bindings of the partitions that are newer than its generation.
type beforeGrowth struct{ partition.Layout }

func (l beforeGrowth) Bound(ctx context.Context, key string) ([]int, error) {
	indexes, err := l.Layout.Bound(ctx, key)
	count := len(l.Partitions())
	if added := func(i int) bool { return i >= count }; slices.ContainsFunc(indexes, added) {
		indexes = slices.DeleteFunc(slices.Clone(indexes), added)
	}
	return indexes, err
}

// moves counts the source's switches that are before the sender's first input. Each may have
// moved keys to it from another partition.
func (s *sender) moves(ctx context.Context) (int, error) {
	if s.plan != nil { // A key stays with its shard.
		return 0, nil
	}
	pool := access.Pool(s.cluster)
	var grown bool
	err := pool.AtLeader(ctx, s.partition, conn.Tracking, func(l *conn.Attachment) (err error) {
		grown, err = growth.HasHistory(l)
		return err
	})
	if !grown {
		return 0, err
	}
	source, err := topology.Discover(ctx, s.cluster, s.from.Stream)
	if err != nil {
		return 0, err
	}
	switches, err := s.history.Read(ctx, pool, source.Partitions[0].Name, conn.Tracking)
	return growth.Passed(switches, slices.Index(source.Names(), s.partition), s.began), err
}
