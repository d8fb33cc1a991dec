package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func TestAReplayAcrossTheSourcesLeadersStoresNothingTwice(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		filled(e, 100)
		for end := 200; end <= 400; end += 100 {
			crash(e, toEnd(), rekey)
			e.Must(e.Fake.RestartStream("in-0"))
			e.Fill("in", end-100, end)
		}
		e.Must(run(e, toEnd(), rekey))
		e.Stored("out").Exactly(e.T, 0, 400)
	})
}

func TestADestinationThatIsMadeAgainUnderARun(t *testing.T) {
	t.Parallel()
	for _, partitions := range []int{2, 3, 5} {
		t.Run(strconv.Itoa(partitions), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("in", 1)
			e.Declare("out", 3)
			cfg := toEnd()
			cfg.From.StopAtEnd = false
			behind := e.Proxied(superstream.Config{})
			cfg.ToCluster = behind.Cluster
			task := testutil.Go(t, func(context.Context) error { return run(e, cfg, rekey) })
			e.Fill("in", 0, 500)
			awaitCommits(e)

			behind.Proxy.Refuse(true) // So it never finds the stream missing.
			behind.Proxy.Cut()
			e.Must(topology.Delete(e.Ctx, e.Cluster, "out"))
			e.Declare("out", partitions)
			e.Fill("in", 500, 2000)
			behind.Proxy.Refuse(false)
			streamtest.Fails(t, task.Wait(), superstream.ErrNotFound)
			e.Must(run(e, toEnd(), rekey))
			e.Stored("out").Exactly(t, 500, 2000)
		})
	}
}

// withoutKeys stores messages as other clients do.
func withoutKeys(e *streamtest.Env, cfg producer.Config, from, to int) {
	cfg.OmitKey = true
	p := e.Producer(cfg)
	e.Send(p, from, to)
	e.Must(p.Close(e.Ctx))
}

func TestACopyKeepsTogetherWhatHasNoKey(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("in", 3)
	e.Declare("out", 3)
	withoutKeys(e, producer.Config{Stream: "in"}, 0, 1000)
	e.Fill("in", 1000, 2000)
	e.Must(run(e, toEnd(), pipeline.Copy))
	for i := range 3 {
		testutil.Equal(t, e.Stored(fmt.Sprint("out-", i)).Numbers(), e.Stored(fmt.Sprint("in-", i)).Numbers()...)
	}
}

func TestACopyKeepsToTheDestinationsBindingKeys(t *testing.T) {
	e := streamtest.Shared(t)
	for name, keys := range map[string][]string{"in": {"eu", "us", "asia"}, "out": {"us", "eu"}} {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: name, BindingKeys: keys}))
	}
	withoutKeys(e, producer.Config{Stream: "in-eu"}, 0, 100)
	withoutKeys(e, producer.Config{Stream: "in-us"}, 100, 200)
	e.Must(run(e, toEnd(), pipeline.Copy))
	e.Stored("out-eu").Exactly(t, 0, 100)
	e.Stored("out-us").Exactly(t, 100, 200)
	withoutKeys(e, producer.Config{Stream: "in-asia"}, 200, 201)
	streamtest.Fails(t, run(e, toEnd(), pipeline.Copy), superstream.ErrConfig, "in-asia", "binding keys")
}

// A name without the notes of a numbering has had its outputs dealt out by their inputs' offsets.
func TestOutputsThatWereDealtOutAreReplayedAlike(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 0)
		e.Declare("out", 3)
		withoutKeys(e, producer.Config{Stream: "in"}, 0, 100)
		const pass = note.Kept + 7
		e.Must(notebook.In(e.Cluster, "in").Put(e.Ctx, note.Salt("g"), pass))
		killed := e.Producer(producer.Config{
			Stream: "out", Name: note.Name("pipe", fmt.Sprint(int64(pass), " out")),
			Routing: func(_ context.Context, m superstream.Message, _ partition.Layout) ([]int, error) {
				return partition.Only(int(m.Sequence >> 16 % 3)), nil
			},
		})
		for _, d := range e.Stored("in").All()[:50] {
			if d.Offset < 30 || d.Offset%3 != 0 { // One partition is behind.
				e.Must(killed.Send(e.Ctx, superstream.Message{Body: d.Body, Sequence: uint64(d.Offset+1) << 16}))
			}
		}
		e.Must(killed.Close(e.Ctx))
		crash(e, toEnd(), pipeline.Copy)
		e.Must(run(e, toEnd(), pipeline.Copy))
		testutil.Equal(e.T, slices.Sorted(slices.Values(e.Stored("out").Numbers())), e.Stored("in").Numbers()...)
	})
}

// The former release numbers outputs by their inputs' offsets too, and keeps neither notes nor bookmarks.
func TestAMemberOfTheFormerReleaseIsNotTakenForALostEnd(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 0)
		e.Declare("out", 0)
		const pass = note.Kept + 7
		notes := notebook.In(e.Cluster, "in")
		e.Must(notes.Put(e.Ctx, note.Salt("g"), pass))
		former := func(from, committed, to int) {
			p, inputs := e.Producer(producer.Config{Stream: "out", Name: note.Name("pipe", fmt.Sprint(int64(pass), " out"))}), e.Stored("in").All()
			for _, d := range inputs[from:to] {
				e.Must(p.Send(e.Ctx, superstream.Message{Body: d.Body, Sequence: uint64(d.Offset+1) << 16}))
			}
			e.Must(errors.Join(p.Close(e.Ctx), notes.Put(e.Ctx, "g", inputs[committed-1].Offset)))
		}
		e.Fill("in", 0, 100)
		e.Must(run(e, toEnd(), pipeline.Copy))
		e.Must(e.Fake.RestartStream("in"))
		e.Fill("in", 100, 200)
		former(100, 110, 150)
		e.Must(run(e, toEnd(), pipeline.Copy))
		e.Fill("in", 200, 300)
		former(200, 300, 300)
		e.Stored("out").Exactly(e.T, 0, 300)
	})
}

func TestARestartAfterAGrowthMakesNoPartitionWait(t *testing.T) {
	e := filled(streamtest.Shared(t), 500)
	e.Must(run(e, toEnd(), rekey))
	growTo(e, topology.Spec{Name: "out", Partitions: 7})
	for end := 1000; end <= 1500; end += 500 {
		e.Fill("in", end-500, end)
		e.Must(run(e, toEnd(), rekey))
	}
	reader := consumer.Config{Stream: "out", Group: "reader", StopAtEnd: true}
	e.Read(reader).Exactly(t, 0, 1500)

	for end := 2000; end <= 2500; end += 500 {
		e.Fill("in", end-500, end)
		e.Must(run(e, toEnd(), rekey))
	}
	var log streamtest.Log
	reader.StopAtEnd, reader.OnFailure = false, consumer.FailurePolicy{Retries: -1, Backoff: time.Second}
	parked := e.Stored("out-0").Numbers()
	parked = slices.DeleteFunc(parked, func(n int) bool { return n < 1500 })
	r := e.Start(reader, func(ctx context.Context, d *delivery) error {
		if d.Partition == "out-0" {
			return errors.New("parked")
		}
		return log.Handle(ctx, d)
	})
	log.Await(t, 1000-len(parked))
	r.Stop()
}

func growTo(e *streamtest.Env, spec topology.Spec) {
	e.T.Helper()
	_, err := grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, spec)
	e.Must(err)
}

func TestRedriveRefusesWhatIsNoDeadLetter(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 10)
		streamtest.Fails(e.T, run(e, toEnd(), pipeline.Redrive), nil, "no dead letter")
		e.Stored("out").Exactly(e.T, 0, 0)
	})
}
