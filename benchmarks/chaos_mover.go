package main

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

const routePrefetch = 100

func init() {
	roles["route"] = func(ctx context.Context, j job) error { return routes[j.Member].move(ctx, j, &pacer{rate: j.Rate}) }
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
	if p.taken += messages; p.rate > 0 && p.taken >= burst {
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

func shovelQueueToStream(ctx context.Context, j job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{
		SrcURI: j.AMQPURLs, SrcQueue: j.source(), DestURI: j.URLs, DestSuperStream: j.destination(), DestKey: routeKeySource,
	})
}

func shovelStreamToQueue(ctx context.Context, j job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{SrcURI: j.URLs, SrcSuperStream: j.source(), DestURI: j.AMQPURLs, DestQueue: j.destination()})
}

func shovelQueueToQueue(ctx context.Context, j job, p *pacer) error {
	return runRouteShovel(ctx, j, p, shovel.Definition{
		SrcURI: j.AMQPURLs, SrcQueue: j.source(), SrcQueueArgs: map[string]any{"x-delivery-limit": -1}, DestURI: j.AMQPURLs, DestQueue: j.destination(),
	})
}

func runRouteShovel(ctx context.Context, j job, p *pacer, def shovel.Definition) error {
	def.SrcPrefetchCount, def.ReconnectDelay = routePrefetch, new(0.2)
	if p.rate == 0 {
		def.SrcDeleteAfter = shovel.QueueLength
	}
	s, err := shovel.New(j.Name, def, shovel.Options{Logger: j.logger(), Reader: p.reader, Consumer: p.consumer})
	if err != nil {
		return err
	}
	return s.Run(ctx)
}

func ingestOnce(ctx context.Context, j job, p *pacer) error {
	cfg := shovel.IngestConfig{
		Reader: queue.ReaderConfig{Connection: j.queueConnection(), Sources: []queue.Source{{
			Queue: j.source(), Prefetch: routePrefetch, Declare: unlimitedQueue.topology(j.source()),
		}}},
		Cluster: superstream.Config{URLs: j.URLs, Logger: j.logger()}, Producer: producer.Config{Stream: j.destination()}, Deduplicate: queue.ByMessageID,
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

func storeInPostgres(ctx context.Context, j job, p *pacer) error {
	// Without synchronous commits, a crash takes back transactions that had succeeded.
	pool, err := pgxpool.New(ctx, j.Database+" synchronous_commit=off")
	if err != nil {
		return err
	}
	defer pool.Close()
	offsets, err := pgoffsets.New(pool, pgoffsets.Config{})
	if err != nil {
		return err
	}
	if err := offsets.CreateTable(ctx); err != nil {
		return err
	}
	cfg := consumer.Config{Stream: j.source(), Group: "ledger", Store: offsets, StopAtEnd: p.rate == 0, BatchSize: 10}
	return j.withCluster(ctx, func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, cfg)
		if err != nil {
			return err
		}
		return c.RunBatch(ctx, offsets.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
			p.take(len(batch))
			var inserts pgx.Batch
			for _, d := range batch {
				_, number := parseChaosBody(d.Body)
				inserts.Queue("INSERT INTO "+j.destination()+" (number) VALUES ($1)", number)
			}
			return tx.SendBatch(ctx, &inserts).Close()
		}))
	})
}
