package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Declare makes a super stream.
func (w *World) Declare(ctx context.Context, stream string, partitions int) error {
	cluster, err := w.Process("admin").Connect(ctx, superstream.Hooks{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	spec := topology.Spec{Name: stream, Partitions: partitions}
	if w.smallSegments() {
		spec.SegmentBytes = 10
	}
	return topology.Declare(ctx, cluster, spec)
}

// Grow binds one to three more partitions to a super stream, so many times during the run.
func (w *World) Grow(ctx context.Context, random *rand.Rand, stream string, partitions, times int) {
	w.Go(ctx, w.Process("admin"), func(ctx context.Context, _ *Process) error {
		for range times {
			retry.Sleep(ctx, time.Duration(random.Int64N(int64(w.End()+time.Second)/int64(times))))
			for end := partitions + 1 + random.IntN(3); partitions < end && ctx.Err() == nil; {
				if w.Fake.AddPartition(stream, fmt.Sprint(stream, "-", partitions), fmt.Sprint(partitions)) == nil {
					partitions++
				} else {
					retry.Sleep(ctx, 100*time.Millisecond)
				}
			}
			w.Tracef("== %s has %d partitions", stream, partitions)
		}
		return nil
	})
}

// Supervise runs a member's program again whenever it finds the cluster unavailable. What a
// member that is leaving could not commit is left to the workload's checks.
func (p *Process) Supervise(ctx context.Context, program func(*superstream.Cluster) error) error {
	tell := func(what string) func(superstream.PartitionEvent) {
		return func(e superstream.PartitionEvent) {
			p.world.Tracef("%s: %s %s at offset %d", p.Name, what, e.Partition, e.Offset)
		}
	}
	cluster, err := p.Connect(ctx, superstream.Hooks{Assigned: tell("assigned"), Revoked: tell("revoked"), Lost: tell("lost")})
	if err != nil {
		return nil // It left before it could connect.
	}
	defer cluster.Close()
	for {
		err := program(cluster)
		p.world.Tracef("%s has returned: %v", p.Name, err)
		switch {
		case ctx.Err() != nil:
			return nil
		case !superstream.Retryable(err):
			return err
		}
		retry.Sleep(ctx, 100*time.Millisecond)
	}
}
