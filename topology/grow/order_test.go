package grow_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

type delivery = superstream.Delivery

// byHand binds partitions as an operator would, and so leaves no note.
func byHand(e *streamtest.Env, stream string, from, to int) {
	e.T.Helper()
	for i := from; i < to; i++ {
		name, key := fmt.Sprint(stream, "-", i), strconv.Itoa(i)
		if e.Fake != nil {
			e.Must(e.Fake.AddPartition(stream, name, key))
			continue
		}
		e.Declare(name, 0)
		bind(e, stream, i)
	}
}

func bind(e *streamtest.Env, stream string, i int) {
	e.T.Helper()
	e.Must(queue.Declare(e.Ctx, queue.Connection{URL: e.Broker.AMQPURL()}, queue.Topology{Mode: queue.DeclareAll, Bindings: []queue.Binding{
		{Exchange: stream, Queue: fmt.Sprint(stream, "-", i), Keys: []string{strconv.Itoa(i)}, Arguments: queue.Table{"x-stream-partition-order": i}},
	}}))
}

// senders keeps a log for each producer, which a message's filter value names.
type senders [3]streamtest.Log

// handle is slow in the first partitions, so that the later ones would overtake them.
func (s *senders) handle(ctx context.Context, d *delivery) error {
	if d.Partition < "s-3" && d.Offset%50 == 0 {
		time.Sleep(time.Millisecond)
	}
	sender, _ := strconv.Atoi(d.FilterValue())
	return s[sender].Handle(ctx, d)
}

func TestEveryKindOfReaderKeepsOrderThroughGrowths(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	began := time.Now()
	var (
		live  = map[string]*senders{"a live group": {}, "a live reader": {}}
		stops []func() int
		used  sync.Map // by producer and partition
	)
	group := consumer.Config{Stream: "s", Group: "live", RefreshInterval: time.Second}
	readers := []*streamtest.Running{
		e.Start(group, live["a live group"].handle), e.With(superstream.Config{}).Start(group, live["a live group"].handle),
		e.Start(consumer.Config{Stream: "s", RefreshInterval: time.Second}, live["a live reader"].handle),
	}
	for i := range len(senders{}) {
		label := func(_ context.Context, m *superstream.Message) (func(producer.Result), error) {
			m.FilterValue = strconv.Itoa(i)
			return func(r producer.Result) { used.Store(fmt.Sprint(i, " ", r.Partition), true) }, nil
		}
		p := e.With(superstream.Config{}).Producer(producer.Config{Stream: "s", RefreshInterval: 20 * time.Millisecond << (2 * i), Middleware: []producer.Middleware{label}})
		stops = append(stops, e.Flow(p, testutil.Scale(1000, 10_000)))
	}
	inUse := func(count int) {
		for i := range stops {
			testutil.Eventually(t, "a producer to use the newest partition", func() bool { _, ok := used.Load(fmt.Sprint(i, " s-", count-1)); return ok })
		}
	}
	live["a live group"][0].Await(t, 300)
	byHand(e, "s", 3, 4)
	inUse(4)
	for _, count := range []int{7, 14} {
		_, err := to(e, topology.Spec{Name: "s", Partitions: count})
		e.Must(err)
		inUse(count)
	}
	var sent [len(senders{})]int
	for i, stop := range stops {
		sent[i] = stop()
	}
	for name, logs := range live {
		t.Log(name)
		for i := range logs {
			logs[i].Await(t, sent[i])
			logs[i].Exactly(t, 0, sent[i])
		}
	}
	for _, r := range readers {
		r.Stop()
	}

	type runner func(*consumer.Consumer, consumer.Handler) error
	each := func(c *consumer.Consumer, h consumer.Handler) error { return c.Run(e.Ctx, h) }
	for name, c := range map[string]struct {
		cfg     consumer.Config
		members int
		run     runner
	}{
		"a replay":               {consumer.Config{}, 1, each},
		"a replay from a time":   {consumer.Config{Start: consumer.AtTime(began)}, 1, each},
		"a group that is behind": {consumer.Config{Group: "late"}, 3, each},
		"commits by count":       {consumer.Config{Group: "counting", CommitInterval: -1, CommitEvery: 1 << 20}, 2, each},
		"parallelism by key":     {consumer.Config{Concurrency: 8}, 1, each},
		"a filter":               {consumer.Config{Group: "filtered", Filter: []string{"1"}}, 1, each},
		"chunks": {consumer.Config{}, 1, func(c *consumer.Consumer, h consumer.Handler) error {
			return c.RunChunks(e.Ctx, func(ctx context.Context, chunk *consumer.Chunk) (err error) {
				for err == nil && chunk.Next() {
					d := chunk.Delivery()
					d.Body = slices.Clone(d.Body)
					err = h(ctx, &d)
				}
				return err
			})
		}},
	} {
		t.Log(name)
		var (
			logs    senders
			members sync.WaitGroup
		)
		c.cfg.Stream, c.cfg.StopAtEnd = "s", true
		for range c.members {
			member := e.With(superstream.Config{}).Consumer(c.cfg)
			members.Go(func() {
				if err := c.run(member, logs.handle); err != nil {
					t.Error(err)
				}
			})
		}
		members.Wait()
		for i := range logs {
			if c.cfg.Filter == nil || i == 1 {
				logs[i].Exactly(t, 0, sent[i])
			}
		}
	}
}

func TestAProducerThatStartsAfterTheGrowthFollowsItsPredecessor(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	e.Fill("s", 0, 500)
	_, err := to(e, topology.Spec{Name: "s", Partitions: 5})
	e.Must(err)
	e.Fill("s", 500, 1000)

	var log streamtest.Log
	r := e.Go(consumer.Config{Stream: "s"}, func(ctx context.Context, c *consumer.Consumer) error {
		e.Must(c.Pause("s-1"))
		return c.Run(ctx, log.Handle)
	})
	testutil.Eventually(t, "the status to show the wait", func() bool {
		s := r.Status()
		return len(s) == 5 && s[4].WaitsFor == "s-1" && s[4].WaitsForOffset > 0
	})
	if slices.ContainsFunc(log.All(), func(d *delivery) bool { return d.Partition == "s-4" }) {
		t.Error("the partition that waits has had a message handled")
	}
	e.Must(r.Resume())
	log.Await(t, 1000)
	log.Exactly(t, 0, 1000)
	r.Stop()
	for _, d := range log.All() {
		if p, err := d.Properties(); err != nil || p.DeliveryAnnotations != nil {
			t.Fatalf("a message has %+v, %v", p, err)
		}
	}

	// Nothing waits for a partition that is not read.
	if e.Read(consumer.Config{Stream: "s", Partitions: []string{"s-4"}}).Len() == 0 || e.Stored("s-4").Len() == 0 {
		t.Error("the newest partition gave nothing")
	}
}

func TestAWaitEndsWhenRetentionHasRemovedItsMessages(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Partitions: 1, MaxBytes: 20_000, SegmentBytes: 10_000}))
		p := e.Producer(producer.Config{Stream: "s"})
		e.Send(p, 0, 100)
		byHand(e, "s", 1, 2)
		time.Sleep(time.Minute)
		e.Send(p, 100, 200)
		e.Must(p.Flush(e.Ctx))

		var log streamtest.Log
		r := e.Go(consumer.Config{Stream: "s", Group: "g"}, func(ctx context.Context, c *consumer.Consumer) error {
			e.Must(c.Pause("s-0"))
			return c.Run(ctx, log.Handle)
		})
		testutil.Eventually(e.T, "the wait", func() bool { s := r.Status(); return len(s) == 2 && s[1].WaitsFor == "s-0" })
		filler := e.Producer(producer.Config{Stream: "s-0"})
		for range 20 {
			e.Must(filler.SendWait(e.Ctx, superstream.Message{Body: make([]byte, 9000)}))
		}
		log.Await(e.T, 1)
		r.Stop()
	})
}

func TestAProducerGoesOnByTheOldCountWhileAPartitionIsDown(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 3)
		p := e.Producer(producer.Config{Stream: "s"})
		byHand(e, "s", 3, 5)
		e.Fake.SetDiskAlarm(true)
		for n := range 300 {
			began := time.Now()
			e.Send(p, n, n+1)
			if took := time.Since(began); took > time.Second {
				e.T.Fatalf("a send took %v", took)
			}
			time.Sleep(100 * time.Millisecond)
		}
		e.Fake.SetDiskAlarm(false)
		time.Sleep(time.Minute)
		e.Send(p, 300, 600)
		e.Must(p.Flush(e.Ctx))
		e.Stored("s").Exactly(e.T, 0, 600)
		if e.Stored("s-4").Len() == 0 {
			e.T.Error("it never switched")
		}
	})
}

func TestBindingKeysReachAddedPartitionsWhateverTheirSequences(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		for partitions := 1; partitions <= 2; partitions++ {
			p := e.Producer(producer.Config{Stream: "s", Name: "n", Routing: partition.BindingKey()})
			for i := range 10 * partitions { // Each key has sequences of its own.
				e.Must(p.Send(e.Ctx, superstream.Message{Key: strconv.Itoa(i / 10), Sequence: uint64(1 + i%10)}))
			}
			e.Must(p.Close(e.Ctx))
			byHand(e, "s", partitions, partitions+1)
		}
		testutil.Equal(e.T, []int{e.Stored("s-0").Len(), e.Stored("s-1").Len()}, 10, 10)
	})
}

// mortal is a process that dies at one of its writes.
type mortal struct {
	writes atomic.Int64 // that are left
	die    context.CancelFunc
}

type mortalConn struct {
	net.Conn
	*mortal
}

func (c mortalConn) Write(b []byte) (int, error) {
	if c.writes.Add(-1) < 0 {
		c.die()
		return 0, net.ErrClosed
	}
	return c.Conn.Write(b)
}

// runInput sends numbered messages with their sequences, and calls between halfway. It dies so
// many writes after that, and reports whether it got to the end first.
func runInput(e *streamtest.Env, stream string, n int, writes int64, between func(*producer.Producer)) (finished bool) {
	ctx, die := context.WithCancel(e.Ctx)
	defer die()
	m, dial := &mortal{die: die}, new(net.Dialer).DialContext
	m.writes.Store(1 << 60)
	var cfg superstream.Config
	if e.Fake != nil {
		cfg.URLs, dial = e.Fake.URLs(), e.Fake.Dial
	} else {
		cfg.URLs = e.Broker.URLs()
	}
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := dial(ctx, network, address)
		return mortalConn{c, m}, err
	}
	cluster, err := superstream.Connect(ctx, cfg)
	e.Must(err)
	defer cluster.Close()
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream, Name: "n", RefreshInterval: 20 * time.Millisecond})
	e.Must(err)
	for i := 0; i < n && err == nil; i++ {
		if i == n/2 {
			between(p)
			m.writes.Store(writes)
		}
		msg := streamtest.Numbered(i)
		msg.Sequence = uint64(i + 1)
		err = p.Send(ctx, msg)
	}
	return p.Close(ctx) == nil && err == nil
}

func killAtEachStep(e *streamtest.Env, stride int64) {
	for writes, finished := int64(0), false; !finished; writes += stride {
		stream := fmt.Sprint("s", writes)
		e.Declare(stream, 2)
		finished = runInput(e, stream, 400, writes, func(p *producer.Producer) {
			byHand(e, stream, 2, 3)
			testutil.Eventually(e.T, "the producer to notice", func() bool { return len(p.Status()) == 3 })
		})
		byHand(e, stream, 3, 5)
		runInput(e, stream, 600, writes, func(*producer.Producer) {})
		if !runInput(e, stream, 800, 1<<60, func(*producer.Producer) {}) {
			e.T.Fatal("the last run failed")
		}
		e.T.Log("killed after writes:", writes)
		e.Stored(stream).Exactly(e.T, 0, 800)
		e.Must(topology.Delete(e.Ctx, e.Cluster, stream))
	}
}

func TestANamedProducerIsKilledAtEachStepOfItsSwitch(t *testing.T) {
	t.Run("fake", func(t *testing.T) {
		streamtest.Fake(t, 1, func(e *streamtest.Env) { killAtEachStep(e, testutil.Scale[int64](3, 1)) })
	})
	t.Run("real", func(t *testing.T) { killAtEachStep(streamtest.Shared(t), testutil.Scale[int64](9, 1)) })
}

func TestAProducerThatCannotReadKeepsToTheOldCount(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	p := e.With(superstream.Config{URLs: []string{user.URL}}).Producer(producer.Config{Stream: "s", RefreshInterval: 20 * time.Millisecond})
	e.Send(p, 0, 1000)
	_, err = to(e, topology.Spec{Name: "s", Partitions: 6})
	e.Must(err)
	testutil.Eventually(t, "the status to say why", func() bool { s := p.Status(); return len(s) == 6 && s[5].Err != nil })
	streamtest.Fails(t, p.Status()[5].Err, superstream.ErrAccessRefused, "read permission")
	e.Send(p, 1000, 2000)
	e.Must(errors.Join(p.Status()[0].Err, p.Ready(), p.Close(e.Ctx)))
	var logs senders
	e.Must(e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true}).Run(e.Ctx, logs.handle))
	logs[0].Exactly(t, 0, 2000)
}

// BenchmarkSwitchPause reports the longest Send of a producer that is at full speed while its
// stream grows from 3 partitions to 6.
func BenchmarkSwitchPause(b *testing.B) {
	broker, ctx := brokertest.Shared(b), b.Context()
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: broker.URLs()})
	must(err)
	defer cluster.Close()
	var longest time.Duration
	for b.Loop() {
		must(topology.Declare(ctx, cluster, topology.Spec{Name: "s", Partitions: 3}))
		p, err := producer.New(ctx, cluster, producer.Config{Stream: "s", RefreshInterval: 100 * time.Millisecond})
		must(err)
		grown := testutil.Go(b, func(ctx context.Context) error {
			_, err := grow.Partitions(ctx, cluster, queue.Connection{URL: broker.AMQPURL()}, topology.Spec{Name: "s", Partitions: 6})
			return err
		})
		for n, last, switched := 0, time.Now(), false; !switched; n++ {
			must(p.Send(ctx, streamtest.Numbered(n)))
			longest, last = max(longest, time.Since(last)), time.Now()
			if n%1000 == 0 {
				s := p.Status()
				switched = len(s) == 6 && s[5].Buffered > 0
			}
		}
		must(errors.Join(grown.Wait(), p.Close(ctx), topology.Delete(ctx, cluster, "s")))
	}
	b.ReportMetric(longest.Seconds()*1000, "ms-longest-send")
}

// grown has 600 messages in a stream that went from 2 partitions to 4 after the first 300.
func grown(e *streamtest.Env) {
	e.Declare("s", 2)
	p := e.Producer(producer.Config{Stream: "s", Middleware: []producer.Middleware{func(_ context.Context, m *superstream.Message) (func(producer.Result), error) {
		m.FilterValue = m.Key
		return nil, nil
	}}})
	e.Send(p, 0, 300)
	byHand(e, "s", 2, 4)
	time.Sleep(time.Minute)
	e.Send(p, 300, 600)
	e.Must(p.Close(e.Ctx))
}

func TestManualCommitsPassWhatTheHandlerWasNotGiven(t *testing.T) {
	wanted := []string{"k1", "k2", "k3", "k4", "k5"}
	match := func(d *delivery) bool { return slices.Contains(wanted, d.FilterValue()) }
	for name, cfg := range map[string]consumer.Config{
		"Match":              {Match: match},
		"Filter":             {Filter: wanted},
		"parallelism by key": {Match: match, Concurrency: 4, KeyOf: func(*delivery) string { return "" }},
	} {
		t.Run(name, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) {
				grown(e)
				cfg.Stream, cfg.Group, cfg.ManualCommit = "s", "g", true
				var log streamtest.Log
				r := e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
					return c.Run(ctx, func(ctx context.Context, d *delivery) error {
						return errors.Join(c.CommitOffset(ctx, d.Partition, d.Offset), log.Handle(ctx, d))
					})
				})
				log.Await(e.T, 6*len(wanted))
				r.Stop()
			})
		})
	}
}

func TestStopAtAnOffsetBeforeTheGrowth(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		grown(e)
		cfg := consumer.Config{Stream: "s", StopAt: consumer.AtOffset(9)}
		want := slices.DeleteFunc(e.Stored("s").All(), func(d *delivery) bool { return d.Offset > 9 })
		if n := e.Read(cfg).Len(); n != len(want) || n <= 20 {
			e.T.Errorf("a reader got %d messages, and the four partitions have %d up to that offset", n, len(want))
		}

		// A group leaves the added partitions for the run that has read the others.
		var log streamtest.Log
		cfg.Group = "g"
		e.Must(e.Consumer(cfg).Run(e.Ctx, log.Handle))
		e.Must(e.Consumer(consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}).Run(e.Ctx, log.Handle))
		log.Exactly(e.T, 0, 600)
	})
}
