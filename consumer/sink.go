package consumer

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/errs"
)

// Batching says when a sink writes: as soon as any of these is reached. It also writes
// when a partition has filled its share of [Config.BufferBytes], is being handed over,
// or is at the run's end.
type Batching struct {
	// Messages is the most in a batch. Default: [Config.BatchSize].
	Messages int
	// Bytes is the most in a batch, counting each message as it is encoded. A larger
	// message is a batch by itself. Default: [Config.BufferBytes].
	Bytes int
	// Wait is how long a message may be held back for others. Default: 1 s; negative
	// for not at all.
	Wait time.Duration
}

// RunSink is Run for a destination that wants few and large writes. It gathers one
// batch from all the partitions that the consumer owns, and calls write for one batch
// at a time. Each partition's messages are together in it, and in order. They count
// as handled, and can be committed, once write has returned nil.
//
// The context of write ends when any of the batch's partitions is lost, or has run
// out of its drain timeout. If write then fails, it is called again without that
// partition, and that does not count as a retry.
//
// A message stays in the buffer until it is written. A batch is written at once when any partition has
// filled its share of the buffer, or holds one message for each 320 bytes of its share.
//
//   - A partition is handed over, or the run ends. It writes what it holds without waiting.
//   - You call Pause. It still writes what it holds, which is at most two batches of each partition.
//   - A partition is lost. It drops that partition's messages, and ends the context of a write that has
//     any. If that write fails, it is made again without them.
//   - A write fails. The failure policy applies to the whole batch, and no other batch is written
//     meanwhile. The retry shows in the Status of each of the batch's partitions.
//   - The policy is Skip or DeadLetter. It halves the batch until it has the first bad message, and then
//     tries all the rest. One among 5,000 takes at most 15 calls besides its Retries.
//   - The policy is Park. It tries each partition's part by itself, and parks those that fail.
func (c *Consumer) RunSink(ctx context.Context, batching Batching, write BatchHandler) error {
	if write == nil {
		return errNoHandler
	}
	if batching.Messages < 0 || batching.Bytes < 0 {
		return errs.Invalid("consumer.Batching.Messages and Bytes cannot be negative: use 0 for the default")
	}
	return c.run(ctx, dispatch.Handler{Sink: dispatch.NewSink(dispatch.SinkConfig{
		Messages: cmp.Or(batching.Messages, c.cfg.BatchSize),
		Bytes:    cmp.Or(batching.Bytes, c.cfg.BufferBytes),
		Wait:     max(cmp.Or(batching.Wait, time.Second), 0),
		Values:   ctx,
		Write:    wrap(dispatch.Handler{Batch: write}, c.cfg.Middleware).Batch,
	})})
}

// PartitionContext takes the context of a sink's write, and returns that of one of
// the batch's partitions, which has the values from [FencingStore.Claim]. The context
// of any other handler is its partition's already, and is returned as it is.
func PartitionContext(ctx context.Context, partition string) context.Context {
	return dispatch.PartitionContext(ctx, partition)
}
