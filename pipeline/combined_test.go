package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// double gives a stream of one partition a second, and lets its clients notice.
func double(e *streamtest.Env, stream string) {
	e.Must(e.Fake.AddPartition(stream, stream+"-1", "1"))
	time.Sleep(30 * time.Second)
}

// keyIn returns a key that goes to one of two partitions.
func keyIn(index int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint("k", i); partition.Index(key, 2) == index {
			return key
		}
	}
}

func store(e *streamtest.Env, p *producer.Producer, key string, n int) {
	e.T.Helper()
	e.Must(p.SendWait(e.Ctx, superstream.Message{Key: key, Body: []byte(strconv.Itoa(n))}))
}

// inOrder checks the numbers that are not negative, for a reader that is slow in one partition.
func inOrder(e *streamtest.Env, slow string, want ...int) {
	e.T.Helper()
	var log streamtest.Log
	e.Must(e.Consumer(consumer.Config{Stream: "out", StopAtEnd: true}).Run(e.Ctx, func(ctx context.Context, d *delivery) error {
		if d.Partition == slow {
			time.Sleep(time.Second)
		}
		return log.Handle(ctx, d)
	}))
	testutil.Equal(e.T, slices.DeleteFunc(log.Numbers(), func(n int) bool { return n < 0 }), want...)
}

func TestAMovedKeyKeepsItsOrderWhenMatchLeavesOutTheBarrier(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 1)
		e.Declare("out", 1)
		cfg, moved := toEnd(), keyIn(1)
		cfg.From.Match = func(d *delivery) bool { return streamtest.Number(d) != -2 }
		p := e.Producer(producer.Config{Stream: "in"})
		store(e, p, moved, 1)
		e.Must(run(e, cfg, pipeline.Copy))
		store(e, p, moved, 2)
		double(e, "out")
		e.Must(e.Fake.AddPartition("in", "in-1", "1"))
		store(e, e.Producer(producer.Config{Stream: "in-1"}), moved, -1) // It starts the stage of in-1 early.
		time.Sleep(30 * time.Second)
		store(e, p, moved, -2)
		store(e, p, moved, 3)
		e.Must(run(e, cfg, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			if d.Partition == "in-0" {
				time.Sleep(5 * time.Second)
			}
			return pipeline.Copy(ctx, d, out)
		}))
		inOrder(e, "out-0", 1, 2, 3)
	})
}

func TestAMovedKeyKeepsItsOrderThroughARestartLongAfterTheGrowth(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Ctx = e.T.Context() // It takes longer than the usual limit.
		e.Declare("in", 1)
		e.Declare("out", 1)
		moved := keyIn(1)
		skipping := func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			if streamtest.Number(d) < 0 {
				return nil
			}
			return pipeline.Copy(ctx, d, out)
		}
		p := e.Producer(producer.Config{Stream: "in"})
		store(e, p, moved, 1)
		e.Must(run(e, toEnd(), skipping))
		double(e, "out")
		store(e, e.Producer(producer.Config{Stream: "out"}), moved, -1)
		time.Sleep(time.Hour)
		store(e, p, moved, 2) // It still goes by the old count.
		double(e, "in")
		store(e, p, moved, -1)
		e.Must(run(e, toEnd(), skipping))
		store(e, p, moved, 3)
		e.Must(run(e, toEnd(), skipping))
		inOrder(e, "out-0", 1, 2, 3)
	})
}

func TestAMovedKeyKeepsItsOrderWithoutARefreshInterval(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 2)
		e.Declare("out", 1)
		moved := "k"
		for partition.Index(moved, 2) != 0 || partition.Index(moved, 3) != 1 {
			moved += "k"
		}
		cfg := toEnd()
		cfg.From.StopAtEnd, cfg.From.MaxMessages, cfg.To.RefreshInterval = false, 3, -1
		task := testutil.Go(e.T, func(context.Context) error {
			return run(e, cfg, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
				return out.Send(ctx, superstream.Message{Key: keyIn(1), Body: d.Body})
			})
		})
		p := e.Producer(producer.Config{Stream: "in"})
		store(e, p, keyIn(1), -1) // The stage of in-1 knows one partition, and that of in-0 will know two.
		testutil.Eventually(e.T, "the first output", func() bool { return e.Stored("out").Len() == 1 })
		double(e, "out")
		store(e, p, moved, 1)
		e.Must(e.Fake.AddPartition("in", "in-2", "2"))
		time.Sleep(30 * time.Second)
		store(e, p, moved, 2)
		e.Must(task.Wait())
		inOrder(e, "out-1", 1, 2)
	})
}

func TestOutputsWithoutAKeyAreStoredOnceWhenHashIsNamed(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 300)
		keyless := func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			return out.Send(ctx, superstream.Message{Body: d.Body})
		}
		cfg := toEnd()
		cfg.To.Routing = partition.Hash()
		crash(e, cfg, keyless)
		e.Must(run(e, cfg, keyless))
		if n := e.Stored("out").Len(); n != 300 {
			e.T.Errorf("%d messages are stored", n)
		}
	})
}

func TestAnOutageThatOutlastsTheDeliveryTimeout(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 1)
		far := streamtest.OnFake(e.T, fakecluster.New(e.T, fakecluster.Config{}))
		far.Declare("out", 1)
		cfg := toEnd()
		cfg.From.StopAtEnd, cfg.From.CommitInterval, cfg.From.CommitEvery = false, -1, 1000
		cfg.ToCluster, cfg.To.DeliveryTimeout = far.Cluster, 5*time.Second
		p, err := pipeline.New(e.Cluster, cfg)
		e.Must(err)
		ctx, stop := context.WithCancel(e.Ctx)
		defer stop()
		task := testutil.Go(e.T, func(context.Context) error { return p.Run(ctx, rekey) })
		var log streamtest.Log
		far.Start(consumer.Config{Stream: "out"}, log.Handle)
		e.Fill("in", 0, 10)
		log.Await(e.T, 10)
		far.Fake.Nodes()[0].Kill()
		e.Fill("in", 10, 20)
		time.Sleep(20 * time.Second)
		far.Fake.Nodes()[0].Start()
		e.Fill("in", 20, 30)
		log.Await(e.T, 30)
		stop()
		e.Must(task.Wait())
		far.Stored("out").Exactly(e.T, 0, 30)
	})
}
