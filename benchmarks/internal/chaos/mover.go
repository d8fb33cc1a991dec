package chaos

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

const routePrefetch = 100

func init() {
	rig.Roles["route"] = func(ctx context.Context, j rig.Job) error { return routes[j.Member].move(ctx, j, &pacer{rate: j.Rate}) }
}

// A pacer holds a route's worker to a rate, and tells the harness of each
// message. A worker without a rate ends when its source is empty.
type pacer struct {
	rate  int
	mu    sync.Mutex
	taken int
}

func (p *pacer) take(messages int) {
	const burst = 20
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = os.Stdout.Write(make([]byte, messages))
	p.taken += messages
	if p.rate > 0 && p.taken >= burst {
		time.Sleep(time.Duration(p.taken) * time.Second / time.Duration(p.rate))
		p.taken = 0
	}
}

func (p *pacer) reader(cfg *queue.ReaderConfig) {
	cfg.Middleware = append(cfg.Middleware, func(next queue.Handler) queue.Handler {
		return func(ctx context.Context, d *queue.Delivery) error {
			defer p.take(1)
			return next(ctx, d)
		}
	})
}

func (p *pacer) consumer(cfg *consumer.Config) {
	cfg.Middleware = append(cfg.Middleware, func(next consumer.BatchHandler) consumer.BatchHandler {
		return func(ctx context.Context, batch []superstream.Delivery) error {
			defer p.take(len(batch))
			return next(ctx, batch)
		}
	})
}

func shovelQueueToStream(ctx context.Context, j rig.Job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{
		SrcURI: j.AMQPURLs, SrcQueue: source(j), DestURI: j.URLs, DestSuperStream: destination(j), DestKey: routeKeySource,
	})
}

func shovelStreamToQueue(ctx context.Context, j rig.Job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{SrcURI: j.URLs, SrcSuperStream: source(j), DestURI: j.AMQPURLs, DestQueue: destination(j)})
}

func shovelQueueToQueue(ctx context.Context, j rig.Job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{
		SrcURI: j.AMQPURLs, SrcQueue: source(j), SrcQueueArgs: map[string]any{"x-delivery-limit": -1}, DestURI: j.AMQPURLs, DestQueue: destination(j),
	})
}

func runRouteShovel(ctx context.Context, j rig.Job, p *pacer, def shovel.Definition) error {
	def.SrcPrefetchCount, def.ReconnectDelay = routePrefetch, new(0.2)
	if p.rate == 0 {
		def.SrcDeleteAfter = shovel.QueueLength
	}
	s, err := shovel.New(j.Name, def, shovel.Options{Logger: j.Logger(), Reader: p.reader, Consumer: p.consumer})
	if err != nil {
		return err
	}
	return s.Run(ctx)
}

func ingestOnce(ctx context.Context, j rig.Job, p *pacer) error {
	cfg := shovel.IngestConfig{
		Reader: queue.ReaderConfig{Connection: queueConnection(j), Sources: []queue.Source{{
			Queue: source(j), Prefetch: routePrefetch, Declare: unlimitedQueue.topology(source(j)),
		}}},
		Cluster: superstream.Config{URLs: j.URLs, Logger: j.Logger()}, Producer: producer.Config{Stream: destination(j)}, Deduplicate: queue.ByMessageID,
	}
	cfg.Key, _ = shovel.ParseKey(routeKeySource)
	p.reader(&cfg.Reader)
	if p.rate == 0 {
		cfg.Reader.IdleTimeout = routeIdle
	}
	s, err := shovel.NewIngest(cfg)
	if err == nil {
		err = s.Run(ctx)
	}
	if errors.Is(err, queue.ErrIdle) {
		return nil
	}
	return err
}

func storeInPostgres(ctx context.Context, j rig.Job, p *pacer) error {
	// Without synchronous commits, a crash takes back transactions that had succeeded.
	offsets, closePool, err := openOffsets(ctx, j.Database+" synchronous_commit=off")
	if err != nil {
		return err
	}
	defer closePool()
	cfg := consumer.Config{Stream: source(j), Group: "ledger", Store: offsets, StopAtEnd: p.rate == 0, BatchSize: 10}
	return j.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, cfg)
		if err != nil {
			return err
		}
		return c.RunBatch(ctx, offsets.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
			p.take(len(batch))
			var inserts pgx.Batch
			for _, d := range batch {
				_, m := workload.Parse(d.Body)
				inserts.Queue("INSERT INTO "+destination(j)+" (number) VALUES ($1)", m.Number)
			}
			return tx.SendBatch(ctx, &inserts).Close()
		}))
	})
}

func openOffsets(ctx context.Context, database string) (offsets *pgoffsets.Store, closePool func(), err error) {
	pool, err := pgxpool.New(ctx, database)
	if err != nil {
		return nil, nil, err
	}
	if offsets, err = pgoffsets.New(pool, pgoffsets.Config{}); err == nil {
		err = offsets.CreateTable(ctx)
	}
	if err != nil {
		pool.Close()
	}
	return offsets, pool.Close, err
}
