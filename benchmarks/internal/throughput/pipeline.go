package throughput

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const (
	namePure, namePublishing = "pure", "plain-publishing"
	// pipelineBudget is the default buffers of a consumer and a producer.
	pipelineBudget = heapBudget + ballast + producerBudget
	// perSourcePartition allows for a partition's goroutines, its chunk beyond its share, and
	// its idle lanes to a hundred partitions.
	perSourcePartition = 256 << 10
)

// stage is a backlog that is re-keyed into another super stream.
type stage struct {
	load
	into int
	pure bool
}

func init() {
	s := stage{load: usual, into: 5}
	s.keyed, s.messages = true, 2_000_000
	pure := s
	pure.pure = true
	register(s.scenario("pipeline/3-into-5", "pipeline", contender{rig.NameWarren, connected(s.pipe)},
		contender{namePure, connected(pure.pipe)}, contender{namePublishing, connected(s.publishPlainly)},
	).aiming(timesRateOf(namePure, 0.8)))

	live := &Scenario{
		Name: "pipeline/rate=20000", Suites: []string{"pipeline"}, prepare: atRate(20_000), before: s.createBoth,
		contenders: []contender{{rig.NameWarren, connected(s.pipeLive)}, {namePure, connected(pure.pipeLive)}},
	}
	register(live.aiming(addsToMedianOf(namePure, 5*time.Millisecond)))

	s.messages = 1_000_000
	s.partitions, s.into = 100, 100
	wide := s.scenario("memory/pipeline=100-into-100", "memory", contender{rig.NameWarren, connected(s.pipeWithinBudget)})
	wide.runs = 1
	register(wide)
}

func outputOf(j rig.Job) string { return fmt.Sprint(j.Name, "-out", j.Member) }

// scenario gives each run a destination of its own, which must end with what was counted.
func (s stage) scenario(name, suite string, contenders ...contender) *Scenario {
	var runs int
	onOutput := func(run *rig.Stage, do func() error) error {
		source := run.Name
		run.Name = outputOf(run.Job)
		defer func() { run.Name = source }()
		return do()
	}
	return &Scenario{
		Name: name, Suites: []string{suite}, contenders: contenders, prepare: s.fill,
		before: func(ctx context.Context, run *rig.Stage) error {
			runs++
			run.Member = runs
			return onOutput(run, func() error { return run.CreateStream(ctx, s.into) })
		},
		after: func(ctx context.Context, run *rig.Stage, sample report.Sample) error {
			return onOutput(run, func() error { return run.Survey(ctx, s.into, sample.Messages) })
		},
	}
}

// run re-keys the job's stream, and calls handling before each input.
func (s stage) run(ctx context.Context, w rig.Warren, j rig.Job, stopAtEnd bool, handling func()) error {
	p, err := pipeline.New(w.Cluster, pipeline.Config{
		From: consumer.Config{Stream: j.Name, Group: outputOf(j), StopAtEnd: stopAtEnd},
		To:   producer.Config{Stream: outputOf(j)},
		Pure: s.pure,
	})
	if err != nil {
		return err
	}
	keys := rig.MakeKeys()
	return p.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		handling()
		return out.Send(ctx, superstream.Message{Key: keys[d.Offset&(rig.KeyCount-1)], Body: d.Body})
	})
}

// pipe is timed from the first input until the group has committed the last. Journals are made
// once in a pipeline's life, so that is not timed.
func (s stage) pipe(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	if !s.pure {
		if _, err := pipeline.CreateJournals(ctx, w.Cluster, j.Name, outputOf(j)); err != nil {
			return err
		}
	}
	err := s.run(ctx, w, j, true, sync.OnceFunc(m.start))
	m.stop(j.Stored.Total())
	return errors.Join(err, removeJournals(w, j))
}

func (s stage) publishPlainly(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	j.Name = outputOf(j)
	return s.publish(ctx, w, j, m)
}

// createBoth gives a run an empty source and destination.
func (s stage) createBoth(ctx context.Context, run *rig.Stage) error {
	run.Rename()
	source := run.Name
	run.Name = outputOf(run.Job)
	err := run.CreateStream(ctx, s.into)
	run.Name = source
	return errors.Join(err, run.CreateStream(ctx, s.partitions))
}

// pipeLive times each message from its sender, through the pipeline, to a reader of the destination.
func (s stage) pipeLive(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	sender, err := w.Producer(ctx, j.Name, rig.Sending{})
	if err != nil {
		return err
	}
	keys := rig.MakeKeys()
	return trip{
		consume: func(ctx context.Context, handled func(time.Duration)) error {
			both, ctx := errgroup.WithContext(ctx)
			both.Go(func() error { return s.run(ctx, w, j, false, func() {}) })
			both.Go(func() error {
				return w.Consume(ctx, outputOf(j), rig.Reading{}, func(_ string, body []byte) { handled(time.Duration(binary.BigEndian.Uint64(body))) })
			})
			return errors.Join(both.Wait(), removeJournals(w, j))
		},
		greet: func(ctx context.Context, i int) error { return sender.Send(ctx, keys[i], make([]byte, 8), nil) },
		send:  func(ctx context.Context, origin time.Time) error { return s.timed(ctx, sender, j, m, origin, false) },
	}.run(ctx, j, m)
}

func removeJournals(w rig.Warren, j rig.Job) error {
	_, err := pipeline.DeleteJournals(context.Background(), w.Cluster, j.Name, outputOf(j))
	return err
}

// pipeWithinBudget is pipe, and samples the live heap and the sockets meanwhile.
func (s stage) pipeWithinBudget(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	var (
		base          = liveHeap()
		peak, sockets int64
		over          atomic.Bool
		sampler       sync.WaitGroup
	)
	sampler.Go(func() {
		for !over.Load() && rig.Sleep(ctx, 200*time.Millisecond) == nil {
			open, _ := testutil.CountSockets()
			peak, sockets = max(peak, liveHeap()-base), max(sockets, int64(open))
		}
	})
	err := s.pipe(ctx, w, j, m)
	over.Store(true)
	sampler.Wait()
	m.extra, m.sockets = map[report.Metric]float64{report.PeakHeap: float64(peak)}, int(sockets)
	if limit := int64(pipelineBudget + heapSlack + s.partitions*perSourcePartition); peak > limit {
		err = errors.Join(err, fmt.Errorf("the live heap was %d MB at its peak, and the limit is %d MB", peak/1e6, limit/1e6))
	}
	return err
}
