package grow_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

// rising fails unless each key's numbers rise, for a reader that is slow in the first partition.
func rising(e *streamtest.Env, cfg consumer.Config) {
	e.T.Helper()
	var log streamtest.Log
	cfg.StopAtEnd = true
	e.Must(e.Consumer(cfg).Run(e.Ctx, func(ctx context.Context, d *delivery) error {
		if d.Partition == "s-0" && d.Offset%20 == 0 {
			time.Sleep(time.Millisecond)
		}
		return log.Handle(ctx, d)
	}))
	last := map[int]int{}
	for _, n := range log.Numbers() {
		if n < last[n%streamtest.Keys] {
			e.T.Fatalf("message %d came after %d", n, last[n%streamtest.Keys])
		}
		last[n%streamtest.Keys] = n
	}
	if !slices.ContainsFunc(log.All(), func(d *delivery) bool { return d.Partition == "s-1" }) {
		e.T.Error("the added partition gave nothing")
	}
}

func TestAReaderThatStartsPastTheMarksKeepsOrder(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 1)
	e.Fill("s", 0, 5000)
	_, err := to(e, topology.Spec{Name: "s", Partitions: 2})
	e.Must(err)
	p := e.Producer(producer.Config{Stream: "s"})
	for n := 5000; n < 8000; n += 500 {
		e.Send(p, n, n+500)
		e.Must(p.Flush(e.Ctx))
	}
	rising(e, consumer.Config{Stream: "s", Start: consumer.AtOffset(1000)})
	rising(e, consumer.Config{Stream: "s", Start: consumer.AtOffset(1000), Group: "g"})
}

func TestAReaderKeepsOrderAfterRetentionHasRemovedTheMarks(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 1)
	p := e.Producer(producer.Config{Stream: "s", RefreshInterval: 20 * time.Millisecond})
	e.Send(p, 0, 5000)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s-1", Plain: true, SegmentBytes: 5000, MaxBytes: 30_000}))
	bind(e, "s", 1)
	n := 5000
	testutil.Eventually(t, "retention to pass the marks", func() bool {
		e.Send(p, n, n+200)
		e.Must(p.Flush(e.Ctx))
		n += 200
		span, err := topology.Offsets(e.Ctx, e.Cluster, "s-1")
		return err == nil && span.First > 500
	})
	rising(e, consumer.Config{Stream: "s"})
}

// The members never commit by the clock, so only a commit at each barrier lets them finish.
func TestShortLivedProducersDoNotMakeAGroupWaitForTheClock(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{4, 6} {
		t.Run(strconv.Itoa(partitions), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 3)
			_, err := to(e, topology.Spec{Name: "s", Partitions: partitions})
			e.Must(err)
			var (
				log     streamtest.Log
				members []*streamtest.Running
			)
			for range partitions {
				members = append(members, e.With(superstream.Config{}).Start(consumer.Config{Stream: "s", Group: "g", CommitInterval: time.Hour}, log.Handle))
			}
			for _, m := range members {
				m.AwaitOwned(1)
			}
			const producers, each = 10, 200
			for i := range producers {
				e.Fill("s", i*each, (i+1)*each)
			}
			log.Await(t, producers*each)
			log.Exactly(t, 0, producers*each)
		})
	}
}

// BenchmarkGroupAfterGrowth has a group of 6 read what 100 short-lived producers have sent to
// 6 partitions. It reports the time on a stream that has grown from 3, over that on one that has not.
func BenchmarkGroupAfterGrowth(b *testing.B) {
	broker, ctx := brokertest.Shared(b), b.Context()
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: broker.URLs()})
	must(err)
	defer cluster.Close()
	for stream, first := range map[string]int{"grown": 3, "even": 6} {
		must(topology.Declare(ctx, cluster, topology.Spec{Name: stream, Partitions: first}))
		_, err := grow.Partitions(ctx, cluster, queue.Connection{URL: broker.AMQPURL()}, topology.Spec{Name: stream, Partitions: 6})
		must(err)
		for i := range 100 {
			p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
			must(err)
			for n := range 30 {
				must(p.Send(ctx, streamtest.Numbered(30*i+n)))
			}
			must(p.Close(ctx))
		}
	}
	took := map[string]time.Duration{}
	for round := 0; b.Loop(); round++ {
		for _, stream := range []string{"grown", "even"} {
			var members errgroup.Group
			began := time.Now()
			for range 6 {
				c, err := consumer.New(cluster, consumer.Config{Stream: stream, Group: strconv.Itoa(round), StopAtEnd: true})
				must(err)
				members.Go(func() error { return c.Run(ctx, func(context.Context, *delivery) error { return nil }) })
			}
			must(members.Wait())
			took[stream] += time.Since(began)
		}
	}
	b.ReportMetric(took["even"].Seconds()/float64(b.N), "s-never-grown")
	b.ReportMetric(took["grown"].Seconds()/took["even"].Seconds(), "grown/never-grown")
}
