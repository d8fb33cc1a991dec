package throughput

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const (
	namePublishing, nameRecipe = "plain-publishing", "one-in-flight"
	// pipelineBudget is the default buffers of a consumer and a producer.
	pipelineBudget = heapBudget + 16<<20
	// perSourcePartition allows for a partition's goroutines, its chunk beyond its share, and
	// its idle lanes to a hundred partitions.
	perSourcePartition = 256 << 10
)

// stage is a backlog that is re-keyed into another super stream.
type stage struct {
	load
	into int
}

func init() {
	s := stage{usual, 5}
	s.keyed, s.messages = true, 1_000_000
	register(s.scenario("pipeline/3-into-5", "pipeline", contender{rig.NameWarren, connected(s.pipe)},
		contender{namePublishing, connected(s.publishPlainly)}, contender{nameRecipe, connected(s.followRecipe)},
	).aiming(timesRateOf(namePublishing, 0.7), timesRateOf(nameRecipe, 100)))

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

// pipe is timed from the first input until the group has committed the last.
func (s stage) pipe(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	p, err := pipeline.New(w.Cluster, pipeline.Config{
		From: consumer.Config{Stream: j.Name, Group: outputOf(j), StopAtEnd: true},
		To:   producer.Config{Stream: outputOf(j)},
	})
	if err != nil {
		return err
	}
	keys, start := rig.MakeKeys(), sync.OnceFunc(m.start)
	err = p.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		start()
		return out.Send(ctx, superstream.Message{Key: keys[d.Offset&(rig.KeyCount-1)], Body: d.Body})
	})
	m.stop(j.Stored.Total())
	return err
}

func (s stage) publishPlainly(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	j.Name = outputOf(j)
	return s.publish(ctx, w, j, m)
}

// followRecipe is RabbitMQ's way to store each output once in a super stream: one writer,
// which waits for each confirm.
func (s stage) followRecipe(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	p, err := producer.New(ctx, w.Cluster, producer.Config{Stream: outputOf(j), Name: "recipe"})
	if err != nil {
		return err
	}
	c, err := consumer.New(w.Cluster, consumer.Config{Stream: j.Name, StopAtEnd: true})
	if err != nil {
		return err
	}
	keys, sent := rig.MakeKeys(), int64(0)
	for d, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		if sent == 0 {
			m.start()
		} else if time.Since(m.began) > j.Duration {
			break
		}
		sent++
		if err := p.SendWait(ctx, superstream.Message{Key: keys[sent&(rig.KeyCount-1)], Body: d.Body, Sequence: uint64(sent)}); err != nil {
			return err
		}
	}
	m.stop(sent)
	return p.Close(ctx)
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
