package throughput

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const (
	// heapBudget is the default of consumer.Config.BufferBytes.
	heapBudget = 32 << 20
	// ballast is what a busy consumer holds beside its buffer, and never touches.
	ballast = heapBudget
	// heapSlack is for what is not messages: sockets' buffers, decompressors, and
	// what is allocated while the collector marks.
	heapSlack = 16 << 20
	// packedEntry is the messages in a compressed sub-entry, which is inflated whole.
	packedEntry = 2
)

// bulk is a backlog of large messages, whose consumer must keep to its budget.
type bulk struct {
	size, partitions, messages int
	compression                producer.Compression
	concurrency                int
	batches                    bool // it is read with RunBatch
}

func init() {
	for _, times := range []int{1, 10} {
		large := bulk{size: 900_000, partitions: 12, messages: 120 * times}
		packed := bulk{size: 400_000, partitions: 3, messages: 1200 * times, compression: producer.Zstd, concurrency: 256}
		large.register("900kB")
		large.partitions, large.batches = 3, true
		large.register("900kB-batches")
		packed.register("zstd-concurrency")
	}
}

func (b bulk) register(variant string) {
	register(&Scenario{
		Name: fmt.Sprintf("memory/%s/messages=%d", variant, b.messages), Suites: []string{"memory"}, runs: 1, prepare: b.fill,
		contenders: []contender{{rig.NameWarren, connected(b.consume)}},
	})
}

func (b bulk) fill(ctx context.Context, s *rig.Stage) error {
	if err := s.CreateStream(ctx, b.partitions); err != nil {
		return err
	}
	cfg := producer.Config{Stream: s.Name, Compression: b.compression}
	if b.compression != producer.NoCompression {
		cfg.SubEntrySize = packedEntry
	}
	body, n := make([]byte, b.size), s.Scaled(b.messages)
	if err := s.Fill(ctx, cfg, n, func(i int) superstream.Message { return superstream.Message{Key: strconv.Itoa(i), Body: body} }); err != nil {
		return err
	}
	return s.Survey(ctx, b.partitions, int64(n))
}

// limit is the budget, the ballast, and each partition's largest chunk with one entry of it inflated.
func (b bulk) limit(ctx context.Context, j rig.Job) (int64, error) {
	largest := make([]int, b.partitions)
	_, err := j.ReadAll(ctx, b.partitions, func(partition int, c raw.Chunk) error {
		largest[partition] = max(largest[partition], len(c.Data))
		return nil
	})
	limit := int64(heapBudget + ballast + heapSlack)
	for _, size := range largest {
		limit += int64(size)
	}
	if b.compression != producer.NoCompression {
		limit += int64(b.partitions * packedEntry * b.size)
	}
	return limit, err
}

func liveHeap() int64 {
	runtime.GC()
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

// consume reads the backlog with a slow handler that keeps nothing, and samples
// the live heap meanwhile and once the consumer is idle.
func (b bulk) consume(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	limit, err := b.limit(ctx, j)
	if err != nil {
		return err
	}
	c, err := consumer.New(w.Cluster, consumer.Config{Stream: j.Name, Concurrency: b.concurrency})
	if err != nil {
		return err
	}
	var handled atomic.Int64
	handle := func(n int) error {
		time.Sleep(time.Duration(n) * 4 * handlerTime)
		handled.Add(int64(n))
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended, base := make(chan error, 1), liveHeap()
	m.start()
	go func() {
		if b.batches {
			ended <- c.RunBatch(ctx, func(_ context.Context, batch []superstream.Delivery) error { return handle(len(batch)) })
		} else {
			ended <- c.Run(ctx, func(context.Context, *superstream.Delivery) error { return handle(1) })
		}
	}()
	var peak, idle int64
	for idleLooks := 0; idleLooks < 30; { // The ballast goes within a second.
		select {
		case err := <-ended:
			return errors.Join(errors.New("the consumer ended early"), err)
		case <-time.After(40 * time.Millisecond):
		}
		if handled.Load() == j.Stored.Total() {
			idleLooks++
		}
		idle = max(liveHeap()-base, 0)
		peak = max(peak, idle)
	}
	m.stop(handled.Load())
	m.extra = map[report.Metric]float64{report.PeakHeap: float64(peak), report.IdleHeap: float64(idle)}
	stop()
	if err := <-ended; err != nil {
		return err
	}
	if peak > limit || idle > heapSlack {
		return fmt.Errorf("the live heap was %d MB at its peak and %d MB when idle, and the limits are %d MB and %d MB", peak/1e6, idle/1e6, limit/1e6, heapSlack/1_000_000)
	}
	return nil
}
