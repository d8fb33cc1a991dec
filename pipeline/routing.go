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
	return placement.ByHash(&superstream.Message{}, o.stage.partition, partitions)
}

// turnOf is the turn of an output that is dealt out.
func turnOf(sequence uint64) uint64 { return sequence>>indexBits + sequence%(1<<indexBits) }

// byBindingKey is the default routing for a destination that has binding keys of its own.
// An output that it cannot place ends the run, since no routing was chosen for it.
func (o *outlet) byBindingKey() partition.Strategy {
	hash := partition.Hash()
	return func(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
		if msg.Sequence <= o.dealtTo {
			return hash(ctx, msg, layout)
		}
		indexes, err := placement.ByKey(ctx, &msg, o.stage.partition, layout)
		if errors.Is(err, partition.ErrUnroutable) {
			err = errs.Invalid("its partitions have binding keys, and an output of %q fits none (%v): give it one, or set the routing to hash", o.stage.partition, err)
		}
		return indexes, err
	}
}

// moves counts the source's switches that are before the stage's first input. Each may have
// moved keys to it from another stage.
func (s *stage) moves(ctx context.Context) (int, error) {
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
