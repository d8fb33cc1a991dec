package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// way is the call with which a group's members consume.
type way int

const (
	byHandler way = iota
	byProcessor
	byDeferredHandler
	bySink
)

// group is the workload of one producer and one consumer group, with default settings.
func group(s Spec, by way, inStore bool) Workload {
	keys := s.keys(13)
	return Workload{
		Streams: []Stream{{Name: s.Stream, Partitions: s.Partitions}},
		Senders: []Sender{s.input(keys, producer.Config{})},
		Member: func(ctx context.Context, p *Process) error {
			m := member{Spec: s, Process: p, way: by, random: rand.New(rand.NewPCG(s.Seed, uint64(100+p.Member)))}
			cfg := consumer.Config{Stream: s.Stream, Group: groupName}
			if inStore {
				cfg.Store = p.Store
			}
			return m.consume(ctx, cfg)
		},
		Rules:  ledger.Rules{Keys: keys},
		Steady: true, InStore: inStore, Rewinds: inStore || by == byProcessor,
	}
}

type member struct {
	Spec
	*Process
	way way

	mu     sync.Mutex
	random *rand.Rand
}

// consume starts again, like a supervised program, if the cluster is unavailable before it has got going.
func (m *member) consume(ctx context.Context, cfg consumer.Config) error {
	cluster, err := m.Connect(ctx)
	if err != nil && ctx.Err() != nil {
		return nil // It left before it could connect.
	} else if err != nil {
		return err
	}
	defer cluster.Close()
	defer m.watch(nil)
	for {
		c, err := consumer.New(cluster, cfg)
		if err != nil {
			return err
		}
		m.watch(c)
		err = m.run(ctx, c)
		m.log("the program has returned", "error", err)
		if !superstream.Retryable(err) || slices.ContainsFunc(c.Status(), func(s consumer.PartitionStatus) bool { return s.Handled >= 0 }) {
			return err
		}
		if !retry.Sleep(ctx, restartAfter) {
			return nil
		}
	}
}

func (m *member) watch(c *consumer.Consumer) {
	if m.Watch != nil {
		m.Watch(c)
	}
}

func (m *member) run(ctx context.Context, c *consumer.Consumer) error {
	handle := func(ctx context.Context, d *superstream.Delivery) error { return m.handle(ctx, *d) }
	switch m.way {
	case byProcessor:
		return c.RunProcessor(ctx, func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) {
			return stateless(handle), nil
		})
	case byDeferredHandler:
		return runDeferred(ctx, c, handle)
	case bySink:
		return c.RunSink(ctx, consumer.Batching{Wait: 50 * time.Millisecond}, func(ctx context.Context, batch []superstream.Delivery) error {
			return m.handle(ctx, batch...)
		})
	default:
		return c.Run(ctx, handle)
	}
}

// stateless is a processor that has only a handler.
type stateless consumer.Handler

func (s stateless) Handle(ctx context.Context, d *superstream.Delivery) error { return s(ctx, d) }
func (stateless) Flush(context.Context, int64) error                          { return nil }
func (stateless) Close(context.Context)                                       {}

// runDeferred finishes each message on a goroutine of its own, after the one before it in its partition.
func runDeferred(ctx context.Context, c *consumer.Consumer, handle consumer.Handler) error {
	var (
		work sync.WaitGroup
		last sync.Map // by partition, a channel that closes when its latest message is done
	)
	defer work.Wait()
	return c.RunDeferred(ctx, func(ctx context.Context, d *superstream.Delivery, done func(error)) error {
		finished := make(chan struct{})
		previous, _ := last.Swap(d.Partition, finished)
		work.Go(func() {
			defer close(finished)
			if earlier, ok := previous.(chan struct{}); ok {
				<-earlier
			}
			if ctx.Err() != nil {
				done(ctx.Err())
				return
			}
			done(handle(ctx, d))
		})
		return nil
	})
}

// handle mostly takes a moment, and now and then long enough for a fault to meet it.
func (m *member) handle(ctx context.Context, batch ...superstream.Delivery) error {
	m.mu.Lock()
	work := time.Duration(m.random.Int64N(int64(20 * time.Millisecond)))
	if m.random.IntN(10) == 0 {
		work *= 25
	}
	m.mu.Unlock()
	return m.call(ctx, m.Process, work, batch...)
}

// call is a handler that works for a time, and records that.
func (s Spec) call(ctx context.Context, p *Process, work time.Duration, batch ...superstream.Delivery) (err error) {
	call := ledger.Event{Kind: ledger.Handled, From: time.Now().UnixNano()}
	if !s.work(ctx, work) {
		call.Kind, err = ledger.Interrupted, ctx.Err()
	}
	for _, d := range batch {
		call.Value = d.Offset
		p.NoteCall(d.Partition, d.Body, call)
	}
	return err
}
