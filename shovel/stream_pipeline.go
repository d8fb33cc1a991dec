package shovel

import (
	"context"
	"slices"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// storesOnce reports whether messages from a stream can come through a pipeline. The
// destination's own producer then sends nothing, and only shows whether it can be reached.
func (d *streamDestination) storesOnce(source topology.Stream) bool {
	if d.mode != OnConfirm {
		return false
	}
	cfg := &d.config
	possible := len(source.Partitions) <= pipeline.MaxPartitions &&
		cfg.Name == "" && !cfg.NoDeduplication && cfg.SubEntrySize == 0 && cfg.Compression == producer.NoCompression
	if !possible {
		d.track.log.Warn("a restart can store messages twice: the source has too many partitions, or the producer has a name, no deduplication or sub-entries",
			"partitions", len(source.Partitions), "limit", pipeline.MaxPartitions)
	}
	return possible
}

// pipelineConfig counts a message in transit, and against prefetch, until it is confirmed.
func (d *streamDestination) pipelineConfig(from consumer.Config, prefetch chan struct{}) pipeline.Config {
	arrived := func(r producer.Result) {
		if r.Err == nil {
			d.track.forwarded.Add(1)
			d.track.progressed()
		}
		<-prefetch
		d.arrived()
	}
	to := d.config
	to.Middleware = slices.Insert(slices.Clone(to.Middleware), 0, func(ctx context.Context, _ *superstream.Message) (func(producer.Result), error) {
		select {
		case prefetch <- struct{}{}:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if d.track.pending.Add(1) == 1 {
			d.track.progressed()
		}
		return arrived, nil
	})
	return pipeline.Config{From: from, To: to, ToCluster: d.cluster.Cluster, Pure: true}
}

func (d *streamDestination) forward(ctx context.Context, in *superstream.Delivery, out *pipeline.Output) error {
	ctx, msg, err := d.message(ctx, parcel{stream: in})
	if err == nil {
		err = out.Send(ctx, msg) // The pipeline knows which errors are not the message's fault.
	}
	if err != nil {
		return &queue.BadMessageError{Err: err}
	}
	return nil
}
