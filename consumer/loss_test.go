package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestAGroupReportsAStreamCreatedAgainWhateverItsSettings(t *testing.T) {
	for name, set := range map[string]func(*consumer.Config){
		"default":      func(*consumer.Config) {},
		"Store":        func(c *consumer.Config) { c.Store = new(memoryStore) },
		"BeforeCommit": func(c *consumer.Config) { c.BeforeCommit = func(context.Context, string, int64) error { return nil } },
		"OnLost":       func(c *consumer.Config) { c.OnLost = func(context.Context, superstream.PartitionEvent) {} },
		"ManualCommit": func(c *consumer.Config) { c.ManualCommit = true },
	} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			e.Fill("s", 0, 1000)
			cfg := consumer.Config{Stream: "s", Group: "g"}
			set(&cfg)
			var log streamtest.Log
			behind := e.Proxied(superstream.Config{})
			r := behind.Start(cfg, log.Handle)
			testutil.Eventually(t, "the end", func() bool { return r.Status()[0].Handled >= 999 })
			e.Must(r.Commit(e.Ctx))
			cutOff(behind, r, func() {
				e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
				e.Declare("s", 0)
				e.Fill("s", 1000, 4000)
			})
			testutil.Eventually(t, "the run to end, or go on", func() bool { return r.Ended() || log.Len() > 1000 })
			r.Cancel()
			streamtest.Fails(t, r.Wait(), consumer.ErrOffsetOutOfRange, "created again")
			log.Exactly(t, 0, 1000)
		})
	}
}

func TestAGroupWhoseOffsetRetentionRemovedReadsWhatIsLeft(t *testing.T) {
	for _, start := range []consumer.Position{consumer.Next(), consumer.First()} {
		t.Run(start.String(), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
			var gaps atomic.Int32
			cfg := consumer.Config{Stream: "s", Group: "g", Start: start, OnGap: func(context.Context, consumer.Gap) { gaps.Add(1) }}
			e.Fill("s", 0, 3)
			e.Read(cfg)
			n := outrun(e, 3)
			log := e.Read(cfg)
			if log.Len() < 5 || gaps.Load() == 0 {
				t.Fatalf("handled %d messages, and was told of %d gaps", log.Len(), gaps.Load())
			}
			log.Exactly(t, log.Numbers()[0], n)
		})
	}
}

func TestAGroupKeepsThePlaceWhereItBegan(t *testing.T) {
	for name, set := range map[string]func(*consumer.Config){
		"a time":           func(c *consumer.Config) { c.Start = consumer.AtTime(time.Now()) },
		"a time and Store": func(c *consumer.Config) { c.Start = consumer.AtTime(time.Now()) },
		"ManualCommit":     func(c *consumer.Config) { c.Start, c.ManualCommit = consumer.Next(), true },
	} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			e.Fill("s", 0, 5)
			cfg := consumer.Config{Stream: "s", Group: "g"}
			if strings.HasSuffix(name, "Store") {
				cfg.Store = new(memoryStore)
			}
			for n := 5; n < 7; n++ {
				boundary(e)
				set(&cfg)
				e.Read(cfg).Exactly(t, 5, n)
				e.Fill("s", n, n+1)
			}
		})
	}
}

func TestAnOutageDeadLettersNothing(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Retries: 2, Then: consumer.DeadLetter, DeadLetterStream: "dead"})
	e.Declare("dead", 0)
	var (
		log   streamtest.Log
		calls atomic.Int32
	)
	cfg.OnFailure.MaxBackoff = 5 * time.Millisecond
	e.Must(e.Consumer(cfg).Run(e.Ctx, func(ctx context.Context, d *delivery) error {
		if calls.Add(1) < 20 {
			return fmt.Errorf("the database is %w", superstream.ErrUnavailable)
		}
		return log.Handle(ctx, d)
	}))
	log.Exactly(t, 0, 10)
	e.Stored("dead").Exactly(t, 0, 0)
}

func TestALastMessageIsDeadLetteredOnceUnderManualCommit(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"})
	e.Declare("dead", 0)
	cfg.ManualCommit = true
	for range 3 {
		c := e.Consumer(cfg)
		e.Must(c.Run(e.Ctx, func(ctx context.Context, d *delivery) error {
			if streamtest.Number(d) == 9 {
				return errBad
			}
			return c.CommitOffset(ctx, d.Partition, d.Offset)
		}))
	}
	e.Stored("dead").Exactly(t, 9, 10)
	wantCommitted(e, 9)
}

// It counts offsets, and only the fake gives each store one of its own.
func TestAMemberWaitsForItsStore(t *testing.T) { streamtest.Fake(t, 1, waitForStore) }

func waitForStore(e *streamtest.Env) {
	t, began := e.T, time.Now()
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	store := new(memoryStore)
	store.down.Store(5)
	var (
		log        streamtest.Log
		recoveries atomic.Int32
	)
	watched := e.With(superstream.Config{Hooks: superstream.Hooks{Recovering: func(superstream.RecoveryEvent) { recoveries.Add(1) }}})
	r := watched.Go(consumer.Config{Stream: "s", Group: "g", Store: store}, func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, log.Handle) })
	testutil.Eventually(t, "the cause to show", func() bool {
		s := r.Status()
		return len(s) > 0 && errors.Is(s[0].Err, superstream.ErrUnavailable)
	})
	log.Await(t, 10)
	r.Stop()
	heartbeats := int64(time.Since(began) / time.Second) // An owner with messages waiting shows that it lives.
	taken := func(stream string) int64 {
		e.Fill(stream, 10, 11)
		return e.Stored(stream).All()[10].Offset - 10
	}
	e.Declare("untroubled", 0)
	e.Fill("untroubled", 0, 10)
	var again streamtest.Log
	r = e.Start(consumer.Config{Stream: "untroubled", Group: "g", Store: store}, again.Handle)
	again.Await(t, 10)
	r.Stop()
	if got, want := taken("s"), taken("untroubled")+heartbeats; recoveries.Load() > 0 || got > want {
		t.Errorf("the member rejoined %d times, and took %d offsets where %d will do", recoveries.Load(), got, want)
	}
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// These run alone, since they weigh the whole process.

func TestHandledMessagesHoldNoMemory(t *testing.T) {
	e := streamtest.On(t, brokertest.Shared(t))
	const n = 100
	e.Declare("s", 0)
	p := e.Producer(producer.Config{Stream: "s"})
	for range n {
		e.Must(p.SendWait(e.Ctx, superstream.Message{Body: make([]byte, 900<<10)}))
	}
	e.Must(p.Close(e.Ctx))
	for name, run := range map[string]func(context.Context, *consumer.Consumer) error{
		"Run": func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, ignore) },
		"RunBatch": func(ctx context.Context, c *consumer.Consumer) error {
			return c.RunBatch(ctx, func(context.Context, []delivery) error { return nil })
		},
	} {
		before := liveHeap()
		r := e.Go(consumer.Config{Stream: "s"}, run)
		testutil.Eventually(t, "the end", func() bool { s := r.Status(); return len(s) > 0 && s[0].Handled == n-1 && s[0].BufferedBytes == 0 })
		testutil.Eventually(t, name+" to hold under 4 MB when idle", func() bool { return liveHeap()-before < 4<<20 })
		r.Stop()
	}
}

func TestInflatedBytesCountAgainstTheBuffer(t *testing.T) {
	e := streamtest.On(t, brokertest.Shared(t))
	const n, budget = 300, 4 << 20
	e.Declare("s", 0)
	p := e.Producer(producer.Config{Stream: "s", Compression: producer.Zstd})
	for i := range n {
		e.Must(p.Send(e.Ctx, superstream.Message{Key: fmt.Sprint(i), Body: make([]byte, 400<<10)}))
	}
	e.Must(p.Close(e.Ctx))
	var running, most atomic.Int64
	e.Must(e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true, Concurrency: 256, BufferBytes: budget}).Run(e.Ctx, func(_ context.Context, d *delivery) error {
		most.Store(max(most.Load(), running.Add(int64(len(d.Body)))))
		time.Sleep(20 * time.Millisecond) // The handler is slow.
		running.Add(-int64(len(d.Body)))
		return nil
	}))
	if most.Load() > budget+1<<20 {
		t.Errorf("handlers held %d MB at once", most.Load()>>20)
	}
}

func TestDeliveriesKeepTheirBytesThroughCollections(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	const n = 4000
	body := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%7d,", i), 1+i%700) }
	p := e.Producer(producer.Config{Stream: "s"})
	for i := range n {
		e.Must(p.Send(e.Ctx, superstream.Message{Key: strconv.Itoa(i), Body: body(i)}))
		if i%40 == 0 {
			e.Must(p.Flush(e.Ctx))
		}
	}
	e.Must(p.Close(e.Ctx))
	var (
		kept    testutil.List[*superstream.Delivery]
		handled atomic.Int64
	)
	e.Must(e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true, BufferBytes: 256 << 10}).Run(e.Ctx, func(_ context.Context, d *superstream.Delivery) error {
		if i := handled.Add(1); i%100 == 0 { // Most chunks are dropped, so that their memory is used again.
			kept.Add(d)
			runtime.GC()
		}
		return nil
	}))
	for _, d := range kept.All() {
		key, _ := d.Key()
		if i, err := strconv.Atoi(key); err != nil || !bytes.Equal(d.Body, body(i)) {
			t.Errorf("offset %d of %s has changed", d.Offset, d.Partition)
		}
	}
	if len(kept.All()) != n/100 {
		t.Errorf("%d deliveries were kept", len(kept.All()))
	}
}
