package grow_test

import (
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func to(e *streamtest.Env, spec topology.Spec) ([]string, error) {
	return grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, spec)
}

func TestGrowingUnderLoad(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	// The full size keeps the default interval. Consumers look less often than
	// the producer, and start at the next message, so they are late for both reasons.
	refresh := testutil.Scale(100*time.Millisecond, 0)
	cfg := consumer.Config{Stream: "s", Group: "g", Start: consumer.Next(), RefreshInterval: 10 * refresh}
	var log streamtest.Log
	a, b := e.Start(cfg, log.Handle), e.With(superstream.Config{}).Start(cfg, log.Handle)
	b.AwaitOwned(1)
	stop := e.Flow(e.Producer(producer.Config{Stream: "s", RefreshInterval: refresh}), 2000)
	log.Await(t, 100)

	began := time.Now()
	added, err := to(e, topology.Spec{Name: "s", Partitions: 6})
	e.Must(err)
	if !slices.Equal(added, []string{"s-3", "s-4", "s-5"}) {
		t.Fatalf("added %q", added)
	}
	testutil.Eventually(t, "all partitions to be in use", func() bool {
		used := map[string]bool{}
		for _, d := range log.All() {
			used[d.Partition] = true
		}
		return len(used) == 6
	})
	t.Log("in use after", time.Since(began))
	n := stop()
	log.Await(t, n)
	a.Stop()
	b.Stop()
	if log.Len() != n {
		t.Errorf("%d messages were handled %d times", n, log.Len())
	}
}

func TestAnInterruptedGrowthCanBeFinished(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", BindingKeys: []string{"z"}, MaxAge: time.Hour}))
	spec := topology.Spec{Name: "s", BindingKeys: []string{"z", "y"}, MaxAge: time.Hour}
	_, err := to(e, spec)
	e.Must(err)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s-x", Plain: true, MaxAge: time.Hour})) // made, and never bound
	spec.BindingKeys = []string{"z", "y", "x", "w"}
	for _, want := range [][]string{{"s-x", "s-w"}, nil} {
		if added, err := to(e, spec); err != nil || !slices.Equal(added, want) {
			t.Fatalf("added %q with error %v, want %q", added, err, want)
		}
	}
	e.Must(topology.Declare(e.Ctx, e.Cluster, spec))
}

func TestWhatCannotGrowIsLeftAlone(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Partitions: 2, MaxAge: time.Hour}))
	e.Declare("plain", 0)
	for want, spec := range map[string]topology.Spec{
		"shrink":       {Name: "s", Partitions: 1, MaxAge: time.Hour},
		"retention":    {Name: "s", Partitions: 3},
		"plain stream": {Name: "plain", Partitions: 2},
	} {
		_, err := to(e, spec)
		streamtest.Fails(t, err, topology.ErrMismatch, want)
	}
	_, err := to(e, topology.Spec{Name: "missing", Partitions: 2})
	streamtest.Fails(t, err, superstream.ErrNotFound)
	_, err = topology.Discover(e.Ctx, e.Cluster, "s-2")
	streamtest.Fails(t, err, superstream.ErrNotFound)
}

func TestAGroupThatWasDownReadsNewPartitionsFromTheStart(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	e.Fill("s", 1000, 1010)
	cfg := consumer.Config{Stream: "s", Group: "g", Start: consumer.Next()}
	e.Read(cfg).Exactly(t, 0, 0)
	_, err := to(e, topology.Spec{Name: "s", Partitions: 4})
	e.Must(err)
	e.Fill("s", 0, 100)
	e.Read(cfg).Exactly(t, 0, 100)
	cfg.Group = "new"
	e.Read(cfg).Exactly(t, 0, 0)
}

func TestRetentionMatchesInAnyUnit(t *testing.T) {
	e := streamtest.Shared(t)
	c := amqptest.New(t, e.Broker, 0)
	c.Queue("s-0", queue.Table{"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": 5_000_000})
	c.Must(c.Channel().ExchangeDeclare("s", "direct", true, false, false, false, nil))
	c.Must(c.Channel().QueueBind("s-0", "0", "s", false, queue.Table{"x-stream-partition-order": 0}))

	spec := topology.Spec{Name: "s", Partitions: 1, MaxAge: 7 * 24 * time.Hour, MaxBytes: 5_000_000}
	e.Must(topology.Declare(e.Ctx, e.Cluster, spec))
	_, err := to(e, topology.Spec{Name: "s", Partitions: 2, MaxAge: time.Hour})
	streamtest.Fails(t, err, topology.ErrMismatch, "max-age 3600s", "max-age 7D", "max-length-bytes 5000000")
	spec.Partitions = 2
	if added, err := to(e, spec); err != nil || len(added) != 1 {
		t.Errorf("added %q, with error %v", added, err)
	}
}
