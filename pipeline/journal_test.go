package pipeline_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

// erratic never does the same twice. An output says which run it is of, and how many that has.
func erratic(ctx context.Context, d *delivery, out *pipeline.Output) error {
	run, count := rand.Int64(), 1+rand.N(3)
	for i := range count {
		body := fmt.Append(nil, streamtest.Number(d), run, i, count)
		if err := out.Send(ctx, superstream.Message{Key: fmt.Sprint(rand.Int()), Body: body}); err != nil {
			return err
		}
	}
	return nil
}

// wantOneRunEach checks that a stream has all that one run of erratic has sent for each of n inputs.
func wantOneRunEach(e *streamtest.Env, stream string, n int) {
	e.T.Helper()
	runs := make([]struct{ id, seen, count int64 }, n)
	for _, d := range e.Stored(stream).All() {
		var input, id, index, count int64
		_, err := fmt.Sscan(string(d.Body), &input, &id, &index, &count)
		e.Must(err)
		r := &runs[input]
		if r.seen != 0 && r.id != id || r.seen&(1<<index) != 0 {
			e.T.Fatalf("%q is stored twice, or beside another run's outputs", d.Body)
		}
		r.id, r.seen, r.count = id, r.seen|1<<index, count
	}
	for input, r := range runs {
		if r.count == 0 || r.seen != 1<<r.count-1 {
			e.T.Fatalf("input %d has the outputs %b of %d", input, r.seen, r.count)
		}
	}
}

func journalOf(partition string) string { return journal.Of{Partition: partition, Group: "g"}.Name() }

// start runs a pipeline that does not stop at the end.
func start(e *streamtest.Env, cfg pipeline.Config, handle pipeline.Handler) (p *pipeline.Pipeline, stop func() error) {
	cfg.From.StopAtEnd = false
	p, err := pipeline.New(e.Cluster, cfg)
	e.Must(err)
	ctx, cancel := context.WithCancel(e.Ctx)
	task := testutil.Go(e.T, func(context.Context) error { return p.Run(ctx, handle) })
	e.T.Cleanup(cancel)
	return p, func() error { cancel(); return task.Wait() }
}

func caughtUp(e *streamtest.Env) {
	e.T.Helper()
	testutil.Eventually(e.T, "the group to commit all", func() bool {
		var lag int64
		for _, l := range e.Lag("in", "g") {
			lag += l.Lag
		}
		return lag == 0
	})
}

// stall handles the inputs from 100 to 200 while the destination is down, and gives that.
func stall(e *streamtest.Env, cfg *pipeline.Config) *streamtest.Env {
	e.Declare("in", 1)
	far := streamtest.OnFake(e.T, fakecluster.New(e.T, fakecluster.Config{}))
	far.Ctx = e.Ctx
	far.Declare("out", 5)
	cfg.ToCluster, cfg.From.DrainTimeout = far.Cluster, time.Second
	p, stop := start(e, *cfg, erratic)
	e.Fill("in", 0, 100)
	caughtUp(e)
	far.Fake.Nodes()[0].Kill()
	e.Fill("in", 100, 101)
	time.Sleep(time.Second) // In virtual time, so that there are at least two records.
	e.Fill("in", 101, 200)
	testutil.Eventually(e.T, "the outage to show", func() bool { return p.Ready() != nil })
	time.Sleep(5 * time.Second) // virtual time
	if err := stop(); err == nil {
		e.T.Fatal("a run that could not store its outputs has succeeded")
	}
	far.Fake.Nodes()[0].Start()
	return far
}

func TestAnErraticHandlerIsStoredOnce(t *testing.T) {
	e := filled(streamtest.Shared(t), 3000)
	crash(e, toEnd(), erratic)
	e.Fill("in", 3000, 4000)
	e.Must(run(e, toEnd(), erratic))
	wantOneRunEach(e, "out", 4000)
}

func TestASuccessorSendsWhatIsInTheJournal(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		cfg := toEnd()
		far := stall(e, &cfg)
		renamed := cfg
		renamed.To.Stream = "other"
		far.Declare("other", 1)
		streamtest.Fails(e.T, run(e, renamed, erratic), superstream.ErrConfig, "no longer has")
		e.Must(run(e, cfg, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			if streamtest.Number(d) <= 100 {
				return errors.New("the journal has its outputs already")
			}
			return erratic(ctx, d, out)
		}))
		wantOneRunEach(far, "out", 200)
	})
}

func TestAPureMemberAndAJournalledOneTakeTurns(t *testing.T) {
	e := filled(streamtest.Shared(t), 0)
	cfg := toEnd()
	for round := range 4 {
		e.Fill("in", round*500, round*500+500)
		cfg.Pure = round%2 == 0
		crash(e, cfg, rekey)
	}
	e.Must(run(e, cfg, rekey))
	e.Stored("out").Exactly(t, 0, 2000)
}

func TestADeadLetterIsStoredOnce(t *testing.T) {
	e := filled(streamtest.Shared(t), 300)
	e.Declare("dead", 2)
	cfg := toEnd()
	cfg.From.OnFailure = consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}
	failFrom := func(n int) pipeline.Handler {
		return func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			if err := rekey(ctx, d, out); err != nil || streamtest.Number(d) < n {
				return err
			}
			return io.ErrUnexpectedEOF
		}
	}
	crash(e, cfg, failFrom(200))
	e.Must(run(e, cfg, failFrom(100)))
	out, dead := e.Stored("out"), e.Stored("dead")
	all := append(out.Numbers(), dead.Numbers()...)
	seen := map[int]bool{}
	for _, n := range all {
		seen[n] = true
	}
	if len(all) != 300 || len(seen) != 300 || dead.Len() < 100 {
		t.Errorf("%d inputs have %d outputs and %d dead letters", len(seen), out.Len(), dead.Len())
	}
}

func TestOutputsLargerThanAFrame(t *testing.T) {
	e := filled(streamtest.Shared(t), 6)
	e.Declare("dead", 0)
	cfg := toEnd()
	cfg.To.BufferBytes = 1 << 20
	cfg.From.OnFailure = consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}
	body := bytes.Repeat([]byte("warren"), 100_000)
	handle := func(ctx context.Context, d *delivery, out *pipeline.Output) (err error) {
		for i := 0; i < []int{1, 2, 9, 4, 30, 1}[streamtest.Number(d)] && err == nil; i++ {
			err = out.Send(ctx, superstream.Message{Key: "k", Body: body, Properties: &superstream.Properties{Subject: "s"}})
		}
		return err
	}
	crash(e, cfg, handle)
	e.Must(run(e, cfg, handle))
	stored := e.Stored("out").All()
	for _, d := range stored {
		if p, _ := d.Properties(); !bytes.Equal(d.Body, body) || p.Subject != "s" {
			t.Fatalf("offset %d has changed", d.Offset)
		}
	}
	if len(stored) != 17 {
		t.Errorf("%d outputs are stored", len(stored))
	}
	testutil.Equal(t, e.Stored("dead").Numbers(), 4)
}

func TestMiddlewareRunsOnceAndHearsEachResult(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		filled(e, 300)
		var stored, failed atomic.Int64
		cfg := toEnd()
		cfg.From.OnFailure.Then = consumer.Skip
		cfg.To.Middleware = []producer.Middleware{func(_ context.Context, msg *superstream.Message) (func(producer.Result), error) {
			msg.Body = append([]byte("1"), fmt.Sprintf("%03s", msg.Body)...)
			return func(r producer.Result) {
				if r.Err == nil {
					stored.Add(1)
				} else if sent, ok := errors.AsType[*producer.SendError](r.Err); ok && !sent.MaybeStored {
					failed.Add(1)
				}
			}, nil
		}}
		e.Must(run(e, cfg, func(ctx context.Context, d *delivery, out *pipeline.Output) error {
			if err := rekey(ctx, d, out); err != nil || streamtest.Number(d) < 250 {
				return err
			}
			return io.ErrUnexpectedEOF
		}))
		e.Stored("out").Exactly(e.T, 1000, 1250)
		if stored.Load() != 250 || failed.Load() != 50 {
			e.T.Errorf("the middleware has heard of %d that are stored, and %d that are not", stored.Load(), failed.Load())
		}
	})
}

func TestADamagedJournalStopsTheRun(t *testing.T) {
	name := journalOf("in-1")
	for mention, damage := range map[string]func(*streamtest.Env){
		"was deleted": func(e *streamtest.Env) { e.Must(topology.Delete(e.Ctx, e.Cluster, name)) },
		"created again": func(e *streamtest.Env) {
			e.Must(topology.Delete(e.Ctx, e.Cluster, name))
			_, err := pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
			e.Must(err)
		},
		"not a pipeline's record": func(e *streamtest.Env) { e.Fill(name, 0, 1) },
	} {
		t.Run(mention, func(t *testing.T) {
			e := filled(streamtest.Shared(t), 300)
			e.Must(run(e, toEnd(), erratic))
			e.Fill("in", 300, 600)
			others := toEnd()
			others.From.Partitions = []string{"in-0"}
			crash(e, others, erratic) // Its journal is still needed.
			damage(e)
			for range 2 {
				streamtest.Fails(t, run(e, toEnd(), erratic), pipeline.ErrJournalDamaged, mention, name, `warren journal delete "in" "g" --partition "in-1"`)
			}
			_, err := pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g", "in-1")
			e.Must(err)
			e.Must(run(e, toEnd(), erratic))
			wantOneRunEach(e, "out", 600)
		})
	}
}

func TestAJournalThatIsDeletedUnderARunStopsIt(t *testing.T) {
	e := filled(streamtest.Shared(t), 300)
	cfg := toEnd()
	cfg.From.StopAtEnd = false
	task := testutil.Go(t, func(context.Context) error { return run(e, cfg, erratic) })
	caughtUp(e)
	_, err := pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g")
	streamtest.Fails(t, err, nil, "has members")
	e.Must(topology.Delete(e.Ctx, e.Cluster, journalOf("in-2")))
	streamtest.Fails(t, task.Wait(), pipeline.ErrJournalDamaged, "was deleted")
}

func TestRetentionThatTakesUnsentRecordsStopsTheRun(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Ctx = e.T.Context() // It takes longer than the usual limit.
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: journalOf("in-0"), Plain: true, MaxAge: time.Minute, SegmentBytes: 100}))
		cfg := toEnd()
		cfg.From.CommitInterval, cfg.From.CommitEvery, cfg.To.BufferBytes = -1, 100, 4096
		far := stall(e, &cfg)
		time.Sleep(2 * time.Hour)
		streamtest.Fails(e.T, run(e, cfg, erratic), pipeline.ErrJournalDamaged, "retention")
		_, err := pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g")
		e.Must(err)
		e.Must(run(e, cfg, erratic))
		wantOneRunEach(far, "out", 200)
	})
}

func TestJournalsAreMadeBeforehandForAnAccountThatMayNot(t *testing.T) {
	e := filled(streamtest.Shared(t), 300)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Read: `^(in|out|warren-journal\.)`, Write: `^(out|warren-journal\.)`})
	e.Must(err)
	limited := e.With(superstream.Config{URLs: []string{user.URL}})
	streamtest.Fails(t, run(limited, toEnd(), erratic), superstream.ErrAccessRefused, `warren journal create "in" "g"`)
	for _, want := range []int{3, 0} {
		created, err := pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
		if e.Must(err); len(created) != want || want > 0 && created[0] != journalOf("in-0") {
			t.Fatalf("it has created %q", created)
		}
	}
	cfg := toEnd()
	cfg.From.RefreshInterval = 100 * time.Millisecond
	p, stop := start(limited, cfg, erratic)
	caughtUp(e)

	_, err = grow.Partitions(e.Ctx, e.Cluster, queue.Connection{URL: e.Broker.AMQPURL()}, topology.Spec{Name: "in", Partitions: 4})
	e.Must(err)
	e.Fill("in", 300, 600)
	testutil.Eventually(t, "the added partition to ask for its journal", func() bool {
		return strings.Contains(fmt.Sprint(p.Ready()), "warren journal create")
	})
	_, err = pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
	e.Must(err)
	caughtUp(e)
	e.Must(stop())
	wantOneRunEach(e, "out", 600)
}

func TestAJournalIsBoundedAndAnIdleOneStandsStill(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("in", 1)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "out", Plain: true, MaxBytes: 8 << 20, SegmentBytes: 4 << 20}))
	body, inputs := make([]byte, 500_000), testutil.Scale(200, 2000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // It must not compress.
	e.Fill("in", 0, inputs)
	handle := func(ctx context.Context, _ *delivery, out *pipeline.Output) error {
		return out.Send(ctx, superstream.Message{Body: body})
	}
	e.Must(run(e, toEnd(), handle))
	testutil.Eventually(t, "retention", func() bool {
		var size int
		e.Must(e.Consumer(consumer.Config{Stream: journalOf("in-0"), StopAtEnd: true, ReuseBuffers: true}).Run(e.Ctx, func(_ context.Context, d *delivery) error {
			size += len(d.Raw)
			return nil
		}))
		return size < 80<<20
	})
	before := len(e.Chunks(journalOf("in-0")))
	p, stop := start(e, toEnd(), handle)
	testutil.Eventually(t, "the pipeline to be ready", func() bool { return p.Ready() == nil && p.Status()[0].Owned })
	e.Must(stop())
	if after := len(e.Chunks(journalOf("in-0"))); after > before {
		t.Errorf("a pipeline with nothing to do has added %d chunks", after-before)
	}
}

func TestAnIdlePipelineWritesNothing(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Ctx = e.T.Context()
		filled(e, 300)
		_, stop := start(e, toEnd(), erratic)
		caughtUp(e)
		chunks := func() int { return len(e.Chunks(journalOf("in-0"))) + len(e.Chunks("in-0")) + len(e.Chunks("out-0")) }
		time.Sleep(10 * time.Second) // virtual time
		before := chunks()
		time.Sleep(5 * time.Minute)
		if after := chunks(); after != before {
			e.T.Errorf("it has added %d chunks", after-before)
		}
		e.Must(stop())
	})
}
