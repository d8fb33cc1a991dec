package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type delivery = superstream.Delivery

// rekey keeps a message's number, and gives it a key that follows from its own.
func rekey(ctx context.Context, d *delivery, out *pipeline.Output) error {
	key, _ := d.Key()
	return out.Send(ctx, superstream.Message{Key: "re" + key, Body: d.Body})
}

func toEnd() pipeline.Config {
	return pipeline.Config{From: consumer.Config{Stream: "in", Group: "g", StopAtEnd: true}, To: producer.Config{Stream: "out"}}
}

// filled has 3 partitions with n messages, and 5 that are empty.
func filled(e *streamtest.Env, n int) *streamtest.Env {
	e.Declare("in", 3)
	e.Declare("out", 5)
	e.Fill("in", 0, n)
	return e
}

func run(e *streamtest.Env, cfg pipeline.Config, handle pipeline.Handler) error {
	p, err := pipeline.New(e.Cluster, cfg)
	if err != nil {
		return err
	}
	return p.Run(e.Ctx, handle)
}

var errCrash = errors.New("crash")

// crash stores all outputs, and commits nothing.
func crash(e *streamtest.Env, cfg pipeline.Config, handle pipeline.Handler) {
	e.T.Helper()
	cfg.From.CommitInterval = -1
	cfg.From.BeforeCommit = func(context.Context, string, int64) error { return errCrash }
	streamtest.Fails(e.T, run(e, cfg, handle), errCrash)
}

func TestAReplayStoresNothingTwice(t *testing.T) {
	e := filled(streamtest.Shared(t), 3000)
	crash(e, toEnd(), rekey)
	e.Fill("in", 3000, 4000)
	e.Must(run(e, toEnd(), rekey))
	e.Stored("out").Exactly(t, 0, 4000)
}

func TestNoneOneOrManyOutputsForSeveralDestinations(t *testing.T) {
	e := filled(streamtest.Shared(t), 300)
	other := streamtest.On(t, brokertest.Shared(t))
	other.Declare("out", 2)
	cfg := toEnd()
	cfg.Others = []pipeline.Destination{{Name: "far", Cluster: other.Cluster, To: producer.Config{Stream: "out"}}}
	handle := func(ctx context.Context, d *delivery, out *pipeline.Output) error {
		for range streamtest.Number(d) % 3 {
			if err := out.Send(ctx, superstream.Message{Body: d.Body}); err != nil { // It has no key.
				return err
			}
		}
		return out.SendTo(ctx, "far", streamtest.Numbered(streamtest.Number(d)))
	}
	crash(e, cfg, handle)
	e.Must(run(e, cfg, handle))
	other.Stored("out").Exactly(t, 0, 300)
	times, used := map[int]int{}, map[string]bool{}
	for _, d := range e.Stored("out").All() {
		times[streamtest.Number(d)]++
		used[d.Partition] = true
	}
	for n := range 300 {
		if times[n] != n%3 || len(used) != 3 {
			t.Fatalf("message %d is stored %d times, and %d partitions are used", n, times[n], len(used))
		}
	}
}

func TestASourceThatIsMadeAgainIsStored(t *testing.T) {
	e := filled(streamtest.Shared(t), 1000)
	e.Must(run(e, toEnd(), rekey))
	e.Must(topology.Delete(e.Ctx, e.Cluster, "in"))
	e.Declare("in", 3)
	e.Fill("in", 1000, 1500)
	e.Must(run(e, toEnd(), rekey))
	e.Stored("out").Exactly(t, 0, 1500)
}

func TestSourcesOfOneNameOnTwoClustersAreBothStored(t *testing.T) {
	e := filled(streamtest.Shared(t), 1000)
	other := streamtest.On(t, brokertest.Shared(t))
	other.Declare("in", 3)
	other.Fill("in", 1000, 1500)
	cfg := toEnd()
	cfg.ToCluster = e.Cluster
	e.Must(run(e, cfg, rekey))
	e.Must(run(other, cfg, rekey))
	e.Stored("out").Exactly(t, 0, 1500)
}

func TestAResetIsStoredAgain(t *testing.T) {
	e := filled(streamtest.Shared(t), 1000)
	for pass := 1; pass <= 3; pass++ {
		e.Must(run(e, toEnd(), rekey))
		if n := e.Stored("out").Len(); n != 1000*pass {
			t.Fatalf("%d messages are stored after pass %d", n, pass)
		}
		_, err := consumer.Reset(e.Ctx, e.Cluster, toEnd().From, consumer.First())
		e.Must(err)
	}
}

func TestStreamsThatGrowBetweenACrashAndItsReplay(t *testing.T) {
	for name, growths := range map[string][]topology.Spec{
		"destination": {{Name: "out", Partitions: 7}, {Name: "out", Partitions: 8}},
		"source":      {{Name: "in", Partitions: 4}, {Name: "in", Partitions: 7}},
		"both":        {{Name: "in", Partitions: 5}, {Name: "out", Partitions: 9}},
	} {
		t.Run(name, func(t *testing.T) {
			e, sent := filled(streamtest.Shared(t), 1000), 1000
			cfg := toEnd()
			cfg.From.MaxMessages = 700
			for _, spec := range growths {
				crash(e, cfg, rekey)
				_, err := grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, spec)
				e.Must(err)
				e.Fill("in", sent, sent+1000)
				sent += 1000
			}
			e.Must(run(e, toEnd(), rekey))
			e.Fill("in", sent, sent+1000)
			e.Must(run(e, toEnd(), rekey))
			e.Stored("out").Exactly(t, 0, sent+1000)
			last := growths[1]
			if span, err := topology.Offsets(e.Ctx, e.Cluster, fmt.Sprint(last.Name, "-", last.Partitions-1)); err != nil || span.Last < 0 {
				t.Errorf("the newest partition has %+v, %v", span, err)
			}
		})
	}
}

func TestAnAccountThatCannotReadTheDestinationIsRefused(t *testing.T) {
	e := filled(streamtest.Shared(t), 500)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	cfg := toEnd()
	cfg.ToCluster = e.With(superstream.Config{URLs: []string{user.URL}}).Cluster
	streamtest.Fails(t, run(e, cfg, rekey), superstream.ErrAccessRefused, "must read its destination", "read permission")
	e.Stored("out").Exactly(t, 0, 0)
}

func TestTheFailurePolicy(t *testing.T) {
	for _, pure := range []bool{false, true} {
		t.Run(fmt.Sprint("pure=", pure), func(t *testing.T) {
			e := filled(streamtest.Shared(t), 300)
			e.Declare("dead", 0)
			cfg := toEnd()
			cfg.Pure = pure
			cfg.From.OnFailure = consumer.FailurePolicy{Retries: 1, Backoff: time.Millisecond, Then: consumer.DeadLetter, DeadLetterStream: "dead"}
			var failed atomic.Bool
			e.Must(run(e, cfg, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
				err := rekey(ctx, d, out)
				switch n := streamtest.Number(d); {
				case n == 7 && !failed.Swap(true):
					return io.ErrUnexpectedEOF // after its output
				case n == 299:
					_ = out.Send(ctx, superstream.Message{Body: make([]byte, 2<<20)})
				}
				return err
			}))
			if pure { // What it had sent stays sent.
				e.Stored("out").Exactly(t, 0, 300)
			} else {
				e.Stored("out").Exactly(t, 0, 299)
			}
			testutil.Equal(t, e.Stored("dead").Numbers(), 299)
		})
	}
}

func TestADestinationThatIsDeletedStopsTheRunAndSkipsNothing(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 100)
		cfg := toEnd()
		cfg.From.StopAtEnd, cfg.From.OnFailure.Then = false, consumer.Skip
		task := testutil.Go(e.T, func(context.Context) error { return run(e, cfg, rekey) })
		testutil.Eventually(e.T, "a commit", func() bool { lag := e.Lag("in", "g"); return lag[0].Lag+lag[1].Lag+lag[2].Lag == 0 })
		e.Must(topology.Delete(e.Ctx, e.Cluster, "out"))
		e.Fill("in", 100, 200)
		streamtest.Fails(e.T, task.Wait(), superstream.ErrNotFound, "out")
		e.Declare("out", 5)
		e.Must(run(e, toEnd(), rekey))
		e.Stored("out").Exactly(e.T, 100, 200)
	})
}

func TestTyped(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 10)
		e.Must(e.Producer(producer.Config{Stream: "in"}).SendWait(e.Ctx, superstream.Message{Body: []byte("not JSON")}))
		cfg := toEnd()
		cfg.From.OnFailure = consumer.FailurePolicy{Retries: -1, Then: consumer.Skip}
		e.Must(run(e, cfg, pipeline.Typed(codec.JSON[int](), codec.JSON[int](), func(ctx context.Context, n int, _ *delivery, out pipeline.TypedOutput[int]) error {
			return out.Send(ctx, strconv.Itoa(n), n+100)
		})))
		stored := e.Stored("out")
		stored.Exactly(e.T, 100, 110)
		if p, _ := stored.All()[0].Properties(); p.ContentType != "application/json" {
			e.T.Errorf("the content type is %q", p.ContentType)
		}
	})
}

func TestWhatCannotBeExactIsRefused(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 1)
		e.Declare("wide", pipeline.MaxPartitions+1)
		for mention, change := range map[string]func(*pipeline.Config){
			"SubEntrySize": func(c *pipeline.Config) { c.To.SubEntrySize = 10 },
			"Compression":  func(c *pipeline.Config) { c.To.Compression = producer.Zstd },
			"Name":         func(c *pipeline.Config) { c.To.Name = "mine" },
			"Group":        func(c *pipeline.Config) { c.From.Group = "" },
			"Concurrency":  func(c *pipeline.Config) { c.From.Concurrency = 2 },
			"ManualCommit": func(c *pipeline.Config) { c.From.ManualCommit = true },
			"BufferBytes":  func(c *pipeline.Config) { c.To.BufferBytes = -1 },
			"two":          func(c *pipeline.Config) { c.Others = []pipeline.Destination{{To: c.To}} },
			"255":          func(c *pipeline.Config) { c.From.Stream = "wide" },
		} {
			cfg := toEnd()
			change(&cfg)
			streamtest.Fails(e.T, run(e, cfg, rekey), superstream.ErrConfig, mention)
		}
		streamtest.Fails(e.T, run(e, toEnd(), func(ctx context.Context, _ *delivery, out *pipeline.Output) error {
			return out.SendTo(ctx, "nowhere", superstream.Message{})
		}), superstream.ErrConfig, "nowhere")
	})
}

func TestConnectionsDoNotGrowWithTheProduct(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		const n = 10_000
		partitions := testutil.Scale(60, 100)
		e.Declare("in", partitions)
		e.Declare("out", partitions)
		p := e.Producer(producer.Config{Stream: "in"})
		for i := range n {
			e.Must(p.Send(e.Ctx, superstream.Message{Body: strconv.AppendInt(nil, int64(i), 10)}))
		}
		e.Must(p.Close(e.Ctx))
		var open, most atomic.Int64
		count := func(by int64) func(superstream.ConnectionEvent) {
			return func(c superstream.ConnectionEvent) {
				if c.Role == "producer" {
					most.Store(max(most.Load(), open.Add(by)))
				}
			}
		}
		counted := e.With(superstream.Config{Hooks: superstream.Hooks{Connected: count(1), Disconnected: count(-1)}})
		e.Must(run(counted, toEnd(), func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			return out.Send(ctx, superstream.Message{Key: string(d.Body), Body: d.Body})
		}))
		if stored := e.Stored("out").Len(); stored != n || most.Load() > 20 {
			e.T.Errorf("%d messages are stored, over as many as %d connections", stored, most.Load())
		}
	})
}
