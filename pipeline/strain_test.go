package pipeline_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestAnOutputForABindingKeyThatWasJustAdded(t *testing.T) {
	for name, routing := range map[string]partition.Strategy{"default": nil, "named": partition.BindingKey()} {
		t.Run(name, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) {
				e.Declare("in", 0)
				e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "out", BindingKeys: []string{"eu", "us"}}))
				cfg := toEnd()
				cfg.To.Routing = routing
				_, stop := start(e, cfg, pipeline.Copy)
				p := e.Producer(producer.Config{Stream: "in"})
				store(e, p, "eu", 0)
				testutil.Eventually(e.T, "the first output", func() bool { return e.Stored("out").Len() == 1 })
				e.Must(e.Fake.AddPartition("out", "out-asia", "asia"))
				store(e, p, "asia", 1)
				time.Sleep(10 * time.Second) // virtual time
				e.Must(stop())
				testutil.Equal(e.T, e.Stored("out-asia").Numbers(), 1)
			})
		})
	}
}

func TestAKeyThatIsBoundBeforeTheReplayIsStoredOnce(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		for _, name := range []string{"in", "out"} {
			e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: name, BindingKeys: []string{"eu", "us"}}))
		}
		p := e.Producer(producer.Config{Stream: "in-eu"})
		cfg := toEnd()
		cfg.From.Partitions, cfg.Pure = []string{"in-eu"}, true // So the replay sends all again.
		store(e, p, "uk", 0)
		crash(e, cfg, pipeline.Copy)
		e.Must(e.Fake.AddPartition("out", "out-uk", "uk"))
		e.Must(run(e, cfg, pipeline.Copy))
		store(e, p, "uk", 1)
		e.Must(run(e, cfg, pipeline.Copy))
		testutil.Equal(e.T, e.Stored("out-eu").Numbers(), 0)
		testutil.Equal(e.T, e.Stored("out-uk").Numbers(), 1)
	})
}

func TestLargeOutputsOfManyPartitionsKeepToTheBudget(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		const partitions, size, budget = 32, 500_000, 2 << 20
		e.Declare("in", partitions)
		e.Declare("out", 1)
		for i := range partitions {
			e.Fill(fmt.Sprint("in-", i), i, i+1)
		}
		cfg := toEnd()
		cfg.To.BufferBytes = budget
		var held atomic.Int64
		body, release := make([]byte, size), make(chan struct{})
		task := testutil.Go(e.T, func(context.Context) error {
			return run(e, cfg, func(ctx context.Context, _ *delivery, out *pipeline.Output) error {
				err := out.Send(ctx, superstream.Message{Body: body})
				held.Add(size)
				<-release
				return err
			})
		})
		time.Sleep(10 * time.Second) // virtual time
		if n := held.Load(); n > budget+size || n < 2*size {
			e.T.Errorf("the handlers hold %d bytes of outputs", n)
		}
		close(release)
		e.Must(task.Wait())
		if n := e.Stored("out").Len(); n != partitions {
			e.T.Errorf("%d outputs are stored", n)
		}
	})
}
