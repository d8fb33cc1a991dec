package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/topology"
)

// declare makes a super stream.
func (w *world) declare(ctx context.Context, stream workload.Stream) error {
	cluster, err := w.process("admin").Connect(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	spec := topology.Spec{Name: stream.Name, Partitions: stream.Partitions, MaxBytes: w.spec.Retain}
	if stream != w.workload.Streams[0] {
		// A growth stores many notes at once, each in a segment of its own, and the auditor must not be overtaken.
		spec.MaxBytes *= 5
	}
	if w.smallSegments() || w.spec.Retain > 0 {
		spec.SegmentBytes = 10
	}
	for i := 0; i < len(w.workload.Journals) && w.smallSegments(); i++ {
		if err := topology.Declare(ctx, cluster, topology.Spec{Name: w.workload.Journals[i], Plain: true, SegmentBytes: 10}); err != nil {
			return err
		}
	}
	return topology.Declare(ctx, cluster, spec)
}

// grow binds one to three more partitions to a super stream, so many times during the run.
func (w *world) grow(ctx context.Context, random *rand.Rand, stream string, partitions, times int) {
	w.start(ctx, w.process("admin"), func(ctx context.Context, _ *workload.Process) error {
		for range times {
			retry.Sleep(ctx, time.Duration(random.Int64N(int64(w.End()+time.Second)/int64(times))))
			for end := partitions + 1 + random.IntN(3); partitions < end && ctx.Err() == nil; {
				if w.fake.AddPartition(stream, fmt.Sprint(stream, "-", partitions), fmt.Sprint(partitions)) == nil {
					partitions++
				} else {
					retry.Sleep(ctx, 100*time.Millisecond)
				}
			}
			w.tracef("== %s has %d partitions", stream, partitions)
		}
		return nil
	})
}
