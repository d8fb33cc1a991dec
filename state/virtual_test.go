package state_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// This uses only what a user has, and docs/state.md shows it.
func TestAWindowInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, fake := t.Context(), fakecluster.New(t, fakecluster.Config{})
		connect := func() *superstream.Cluster {
			cluster, err := superstream.Connect(ctx, fake.ClientConfig())
			must(err)
			t.Cleanup(cluster.Close)
			return cluster
		}
		cluster := connect()
		must(topology.Declare(ctx, cluster, topology.Spec{Name: "clicks", Partitions: 3}))
		must(topology.Declare(ctx, cluster, topology.Spec{Name: "totals", Partitions: 1}))
		clicks, err := producer.New(ctx, cluster, producer.Config{Stream: "clicks"})
		must(err)

		doomed := connect()
		var members sync.WaitGroup
		defer members.Wait()
		running, stop := context.WithCancel(ctx)
		defer stop()
		members.Go(func() { t.Log(countClicks(running, doomed)) })
		for minute := range 10 {
			must(clicks.SendWait(ctx, superstream.Message{Key: "ann"}))
			if time.Sleep(time.Minute); minute == 2 {
				doomed.Close() // A crash: nothing is committed or handed over.
				members.Go(func() { t.Log(countClicks(running, connect())) })
			}
		}
		time.Sleep(time.Minute) // The totals are now 5 and 5.

		totals, err := consumer.New(cluster, consumer.Config{Stream: "totals", StopAtEnd: true})
		must(err)
		var got []string
		for d, err := range totals.Messages(ctx) {
			must(err)
			got = append(got, string(d.Body))
		}
		if must(clicks.Close(ctx)); !slices.Equal(got, []string{"5 from 00:00", "5 from 00:05"}) {
			t.Errorf("the totals are %q", got)
		}
	})
}

func countClicks(ctx context.Context, cluster *superstream.Cluster) error {
	clicks := state.Window("clicks", codec.JSON[int](), state.Windowing[int]{
		Size: 5 * time.Minute,
		Close: func(ctx context.Context, w state.Pane[int], out *pipeline.Output) error {
			return out.Send(ctx, superstream.Message{Key: out.Key(), Body: fmt.Appendf(nil, "%d from %s", w.Value, w.Start.UTC().Format("15:04"))})
		},
	})
	p, err := pipeline.New(cluster, pipeline.Config{
		From: consumer.Config{Stream: "clicks", Group: "totals"}, To: producer.Config{Stream: "totals"}, State: []state.Spec{clicks},
	})
	if err != nil {
		return err
	}
	return p.Run(ctx, func(_ context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
		clicks.Update(out, func(n int) int { return n + 1 })
		return nil
	})
}
