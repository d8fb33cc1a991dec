package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const pipelineOutput = "t"

// Pipeline is the workload of a group that re-keys a stream into another of 5 partitions.
// By the seed, the source grows meanwhile, or the destination, or both, or neither.
type Pipeline struct {
	world *World
	input *Input
	want  []superstream.Message
}

// outputs are none, one or two messages for an input. Each source key counts as a sender.
func outputs(n int) (all []superstream.Message) {
	for i := range n % 3 {
		all = append(all, numbered(fmt.Sprint("k", n%Keys), 2*n+i, fmt.Sprint("r", (n+i)%4)))
	}
	return all
}

// Start declares both streams, and starts the input.
func (l *Pipeline) Start(ctx context.Context, w *World) (err error) {
	l.world = w
	for i, stream := range []struct {
		name       string
		partitions int
	}{{groupStream, w.Partitions}, {pipelineOutput, 5}} {
		if err := w.Declare(ctx, stream.name, stream.partitions); err != nil {
			return err
		}
		defer w.Grow(ctx, w.Random(uint64(1+i)), stream.name, stream.partitions, int(w.Seed>>i&1))
	}
	l.input, err = StartInput(ctx, w, producer.Config{Stream: groupStream, RefreshInterval: 2 * time.Second})
	return err
}

// Member runs the pipeline.
func (l *Pipeline) Member(ctx context.Context, p *Process) error {
	return p.Supervise(ctx, func(cluster *superstream.Cluster) error {
		stage, err := pipeline.New(cluster, pipeline.Config{
			From: consumer.Config{Stream: groupStream, Group: "g"},
			To:   producer.Config{Stream: pipelineOutput, RefreshInterval: time.Duration(1+p.Member) * time.Second},
		})
		if err != nil {
			return err
		}
		return stage.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
			for _, msg := range outputs(Number(d)) {
				retry.Sleep(ctx, 5*time.Millisecond)
				if err := p.Proceed(); err != nil {
					return err
				}
				if err := out.Send(ctx, msg); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// Settle ends the input, and waits until the group has committed it all.
func (l *Pipeline) Settle(ctx context.Context) {
	w := l.world
	retry.Sleep(ctx, 3*time.Second)
	for n := range l.input.Finish() {
		l.want = append(l.want, outputs(n)...)
	}
	cluster, err := w.Process("admin").Connect(ctx, superstream.Hooks{})
	if err != nil {
		w.Failf("connect: %v", err)
		return
	}
	defer cluster.Close()
	for behind := true; behind; retry.Sleep(ctx, time.Second) {
		lags, err := consumer.Lag(ctx, cluster, consumer.Config{Stream: groupStream, Group: "g"})
		behind = err != nil
		for _, lag := range lags {
			behind = behind || lag.Lag > 0
		}
		if behind && w.Now() > w.Quiet()+2*time.Minute {
			w.Failf("stuck: the lag is %+v: %v", lags, err)
			return
		}
	}
}

// Check checks the destination.
func (l *Pipeline) Check(ctx context.Context) { replay(ctx, l.world, pipelineOutput, l.want) }
