package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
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

func TestEveryWayOfReadingGivesEachKeyInOrder(t *testing.T) {
	e := streamtest.Shared(t)
	const n = 5000
	e.Declare("s", 3)
	e.Fill("s", 0, n)
	cfg := consumer.Config{Stream: "s", StopAtEnd: true, BatchSize: 70}
	e.Read(cfg).Exactly(t, 0, n)

	var batched streamtest.Log
	e.Must(e.Consumer(cfg).RunBatch(e.Ctx, func(ctx context.Context, batch []delivery) error {
		if len(batch) == 0 || len(batch) > 70 || batch[0].Partition != batch[len(batch)-1].Partition {
			return fmt.Errorf("a batch of %d", len(batch))
		}
		for i := range batch {
			_ = batched.Handle(ctx, &batch[i])
		}
		return nil
	}))
	batched.Exactly(t, 0, n)

	var ranged streamtest.Log
	for d, err := range e.Consumer(cfg).Messages(e.Ctx) {
		e.Must(err)
		_ = ranged.Handle(e.Ctx, d)
	}
	ranged.Exactly(t, 0, n)

	var reused streamtest.Log
	cfg.ReuseBuffers = true
	e.Must(e.Consumer(cfg).Run(e.Ctx, func(ctx context.Context, d *delivery) error {
		return reused.Handle(ctx, &delivery{Partition: d.Partition, Body: bytes.Clone(d.Body)})
	}))
	reused.Exactly(t, 0, n)
}

func TestABlockedPartitionHoldsUpNoOther(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	e.Fill("s", 0, 1000)
	blocked := e.Stored("s").All()[0].Partition
	first := e.Read(consumer.Config{Stream: "s", Partitions: []string{blocked}})
	g := newGate(first.Numbers()[0])
	r := e.Start(consumer.Config{Stream: "s"}, g.handle)
	g.Await(t, 1000-first.Len())
	g.release()
	g.Await(t, 1000)
	r.Stop()
	g.Exactly(t, 0, 1000)
}

func TestStartPositions(t *testing.T) {
	for name, cfg := range map[string]producer.Config{"chunk": {}, "sub-entry": {SubEntrySize: 50}, "compressed": {Compression: producer.Zstd}} {
		t.Run("inside a "+name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			cfg.Stream = "s"
			p := e.Producer(cfg)
			e.Send(p, 0, 500)
			e.Must(p.Flush(e.Ctx))
			for _, from := range []int{0, 1, 277, 499, 500} {
				e.Read(consumer.Config{Stream: "s", Start: consumer.AtOffset(int64(from))}).Exactly(t, from, 500)
			}
			e.Read(consumer.Config{Stream: "s", Start: consumer.Last()}).Exactly(t, 499, 500)
			e.Read(consumer.Config{Stream: "s", Start: consumer.Next()}).Exactly(t, 0, 0)
		})
	}
}

// boundary returns a time after all that is stored in "s", and before what is stored later.
func boundary(e *streamtest.Env) time.Time {
	e.T.Helper()
	var at time.Time
	for _, d := range e.Stored("s").All() {
		if d.Timestamp.After(at) {
			at = d.Timestamp
		}
	}
	at = at.Add(time.Millisecond)
	testutil.Eventually(e.T, "the clock", func() bool { return time.Now().After(at) })
	return at
}

func TestStartAtATimeOrPerPartition(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	e.Fill("s", 0, 100)
	at := boundary(e)
	e.Fill("s", 100, 200)
	e.Read(consumer.Config{Stream: "s", Start: consumer.AtTime(at)}).Exactly(t, 100, 200)
	e.Read(consumer.Config{Stream: "s", Start: consumer.AtTime(time.Time{})}).Exactly(t, 0, 200)
	e.Read(consumer.Config{Stream: "s", Start: consumer.AtTime(at.Add(time.Hour))}).Exactly(t, 0, 0)

	got := e.Read(consumer.Config{Stream: "s", Start: consumer.Next(), StartAt: map[string]consumer.Position{"s-1": consumer.AtOffset(7)}}).All()
	want := e.Read(consumer.Config{Stream: "s", Partitions: []string{"s-1"}}).All()[7:]
	if len(got) != len(want) || got[0].Offset != 7 || got[0].Partition != "s-1" {
		t.Fatalf("got %d messages from %+v, want %d", len(got), got[0], len(want))
	}
}

func TestAnOffsetPastTheEndIsWaitedFor(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 5)
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s", Start: consumer.AtOffset(8)}, log.Handle)
	e.Fill("s", 5, 7)
	e.Fill("s", 7, 10)
	log.Await(t, 2)
	r.Stop()
	wantNumbers(t, &log, 8, 9)
}

func TestReadingToTheEndReturns(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	group := consumer.Config{Stream: "s", Group: "g"}
	e.Stored("s").Exactly(t, 0, 0)
	e.Read(group).Exactly(t, 0, 0) // From here on, each partition ends in a stored offset.
	e.Stored("s").Exactly(t, 0, 0)
	e.Fill("s", 0, 1)
	e.Read(group).Exactly(t, 0, 1)
	e.Read(group).Exactly(t, 0, 0)
	e.Stored("s").Exactly(t, 0, 1)
}

func TestStopAtEndLeavesLaterMessages(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	g, cfg := newGate(0), consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}
	r := e.Start(cfg, g.handle)
	<-g.reached
	e.Fill("s", 10, 20)
	g.release()
	e.Must(r.Wait())
	g.Exactly(t, 0, 10)
	e.Read(cfg).Exactly(t, 10, 20)
}

func TestMaxMessagesResumesExactly(t *testing.T) {
	for _, concurrency := range []int{1, 8} {
		t.Run(fmt.Sprint("concurrency ", concurrency), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 3)
			e.Fill("s", 0, 1000)
			var log streamtest.Log
			c := e.Consumer(consumer.Config{Stream: "s", Group: "g", MaxMessages: 250, Concurrency: concurrency})
			for run := 1; run <= 4; run++ {
				e.Must(c.Run(e.Ctx, log.Handle))
				if log.Len() != run*250 {
					t.Fatalf("%d messages after %d runs", log.Len(), run)
				}
			}
			log.Exactly(t, 0, 1000)
		})
	}
}

func TestLeavingTheLoopCommitsWhatCameBefore(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	cfg := consumer.Config{Stream: "s", Group: "g"}
	for d, err := range e.Consumer(cfg).Messages(e.Ctx) {
		e.Must(err)
		if streamtest.Number(d) == 3 {
			break
		}
	}
	func() {
		defer func() {
			if v := recover(); v != "boom" {
				t.Errorf("recovered %v", v)
			}
		}()
		for d := range e.Consumer(cfg).Messages(e.Ctx) {
			if streamtest.Number(d) == 5 {
				panic("boom")
			}
		}
	}()
	e.Read(cfg).Exactly(t, 5, 10)

	var errs []error
	for _, err := range e.Consumer(consumer.Config{Stream: "missing"}).Messages(e.Ctx) {
		errs = append(errs, err)
	}
	streamtest.Fails(t, errors.Join(errs...), superstream.ErrNotFound, "missing")
}

func TestPauseAndResume(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s"}, log.Handle)
	streamtest.Fails(t, r.Pause("s-1", "0"), superstream.ErrConfig, `"s-0"`)
	e.Must(r.Pause("s-0"))
	e.Fill("s", 0, 200)
	other := e.Read(consumer.Config{Stream: "s", Partitions: []string{"s-1"}}).Len()
	log.Await(t, other)
	testutil.Eventually(t, "the paused partition's messages", func() bool { return r.Status()[0].BufferedBytes > 0 })
	if s := r.Status(); log.Len() != other || !s[0].Paused || s[1].Paused || s[0].Handled != -1 {
		t.Fatalf("handled %d, want %d; status %+v", log.Len(), other, s)
	}
	e.Must(r.Resume())
	log.Await(t, 200)
	r.Stop()
	log.Exactly(t, 0, 200)
}

func TestFetchingFollowsTheHandler(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	// Small chunks earn credit, which the large ones then try to use.
	const small, large, size, budget = 100, 100, 50 << 10, 256 << 10
	p := e.Producer(producer.Config{Stream: "s"})
	for n := range small + large {
		msg := streamtest.Numbered(n)
		if n >= small {
			msg.Properties = &superstream.Properties{Subject: strings.Repeat("x", size)}
		}
		e.Must(p.SendWait(e.Ctx, msg))
	}
	behind, g := e.Proxied(superstream.Config{Heartbeat: time.Second}), newGate(small)
	var most atomic.Int64
	var c atomic.Pointer[consumer.Consumer]
	r := behind.Go(consumer.Config{Stream: "s", BufferBytes: budget}, func(ctx context.Context, running *consumer.Consumer) error {
		c.Store(running)
		return running.Run(ctx, func(ctx context.Context, d *delivery) error {
			most.Store(max(most.Load(), int64(c.Load().Status()[0].BufferedBytes)))
			return g.handle(ctx, d)
		})
	})
	<-g.reached
	// A stall of several heartbeats costs no connection.
	testutil.Eventually(t, "the buffer to fill", func() bool { return r.Status()[0].BufferedBytes > budget/2 })
	const heartbeat = 8 // bytes, of which each of two connections sends two a second
	links, sent := behind.Proxy.Accepted(), behind.Proxy.Bytes(brokertest.ToServer)
	testutil.Eventually(t, "three seconds' heartbeats and pings", func() bool { return behind.Proxy.Bytes(brokertest.ToServer) > sent+30*heartbeat })
	if behind.Proxy.Accepted() != links {
		t.Error("the consumer reconnected while its handler was stalled")
	}
	g.release()
	g.Await(t, small+large)
	r.Stop()
	g.Exactly(t, 0, small+large)
	if most.Load() < size || most.Load() > budget+2*size {
		t.Errorf("buffered up to %d bytes of a budget of %d", most.Load(), budget)
	}
}

func TestRunOnlyOnceAtATime(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	r := e.Start(consumer.Config{Stream: "s"}, ignore)
	streamtest.Fails(t, r.Run(e.Ctx, ignore), nil, "running already")
	r.Stop()
}

func TestRunNamesWhatIsWrong(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	streamtest.Fails(t, e.Consumer(consumer.Config{Stream: "s", Partitions: []string{"1"}}).Run(e.Ctx, ignore), superstream.ErrConfig, `"s-0"`)
	streamtest.Fails(t, e.Consumer(consumer.Config{Stream: "s"}).Run(e.Ctx, nil), superstream.ErrConfig, "nil")

	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	writer := e.With(superstream.Config{URLs: []string{user.URL}})
	for _, group := range []string{"", "g"} {
		streamtest.Fails(t, writer.Consumer(consumer.Config{Stream: "s", Group: group}).Run(e.Ctx, ignore), superstream.ErrAccessRefused, "read permission")
	}

	r := e.Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
	e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
	streamtest.Fails(t, r.Wait(), superstream.ErrNotFound, "s-")
}

func TestClosingTheClusterEndsARun(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	plain, group := e.Start(consumer.Config{Stream: "s"}, ignore), e.Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
	e.Cluster.Close()
	streamtest.Fails(t, plain.Wait(), superstream.ErrClosed)
	streamtest.Fails(t, group.Wait(), superstream.ErrClosed)
}

func TestConfigErrorsNameTheField(t *testing.T) {
	t.Parallel()
	for field, cfg := range map[string]consumer.Config{
		"Group has 256 bytes": {Group: strings.Repeat("é", 128)},
		"BufferBytes":         {BufferBytes: 1},
		"BatchSize":           {BatchSize: -1},
		"Concurrency":         {Concurrency: 5000},
		"MaxMessages":         {MaxMessages: -1},
		"DrainTimeout":        {Group: "g", DrainTimeout: time.Minute},
		"name a group":        {CommitEvery: 1},
		"ManualCommit":        {Group: "g", ManualCommit: true, CommitEvery: 1},
		"offset -1":           {Start: consumer.AtOffset(-1)},
		"MatchUnfiltered":     {MatchUnfiltered: true},
		"Filter":              {Filter: []string{""}},
		"DeadLetterStream":    {OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter}},
		"being read":          {OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "s"}},
	} {
		cfg.Stream = "s"
		_, err := consumer.New(new(superstream.Cluster), cfg)
		streamtest.Fails(t, err, superstream.ErrConfig, field)
	}
}
