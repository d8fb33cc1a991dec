//go:build unix

package pgoutbox_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// bench is a real broker, and a real database that waits for its disk.
type bench struct {
	*testing.B
	pool    *pgxpool.Pool
	cluster *superstream.Cluster
	outbox  *pgoutbox.Outbox
}

func newBench(b *testing.B) bench {
	ctx, e := b.Context(), bench{B: b}
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: brokertest.Shared(b).URLs()})
	e.must(err)
	b.Cleanup(cluster.Close)
	e.must(topology.Declare(ctx, cluster, topology.Spec{Name: "s", Partitions: 3}))
	server, err := pgtest.NewDurable(ctx)
	e.must(err)
	b.Cleanup(server.Close)
	pool, err := pgxpool.New(ctx, server.URL)
	e.must(err)
	b.Cleanup(pool.Close)
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "s"})
	e.must(err)
	e.must(outbox.CreateTable(ctx))
	return bench{b, pool, cluster, outbox}
}

func (e bench) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// add commits n messages of 100 bytes.
func (e bench) add(n int) {
	messages := make([]superstream.Message, n)
	for i := range messages {
		messages[i] = superstream.Message{Key: strconv.Itoa(rand.IntN(1000)), Body: make([]byte, 100)}
	}
	e.must(pgx.BeginFunc(e.Context(), e.pool, func(tx pgx.Tx) error { return e.outbox.Add(e.Context(), tx, messages...) }))
}

// read starts a consumer, whose channel has a value for each message from the nth on.
func (e bench) read(n int64) <-chan struct{} {
	c, err := consumer.New(e.cluster, consumer.Config{Stream: "s"})
	e.must(err)
	var seen atomic.Int64
	arrived := make(chan struct{}, 1)
	testutil.Go(e, func(ctx context.Context) error {
		return c.Run(ctx, func(context.Context, *superstream.Delivery) error {
			if seen.Add(1) >= n {
				arrived <- struct{}{}
			}
			return nil
		})
	})
	return arrived
}

// BenchmarkRelay times a relay from its start until a consumer has read a backlog. It
// then times single messages, from their commit to the consumer's handler.
func BenchmarkRelay(b *testing.B) {
	const backlog = 300_000
	e := newBench(b)
	for range backlog / 1000 {
		e.add(1000)
	}
	arrived, began := e.read(backlog), time.Now()
	relay := testutil.Go(b, func(ctx context.Context) error { return e.outbox.Relay(ctx, e.cluster) })
	await := func() {
		select {
		case <-arrived:
		case <-relay.Done:
			b.Fatal(relay.Wait())
		}
	}
	await()
	rate := backlog / time.Since(began).Seconds()

	var delays []time.Duration
	for b.Loop() {
		time.Sleep(10*time.Millisecond + rand.N(20*time.Millisecond)) // Any moment between two polls is as likely.
		e.add(1)
		committed := time.Now()
		await()
		delays = append(delays, time.Since(committed))
	}
	slices.Sort(delays)
	b.ReportMetric(rate, "rows/s")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "idle-median-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "idle-p99-ms")
}
