package workload

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// rekeying is the workload of a pipeline from one stream into another of 5 partitions.
// By the seed, the source grows meanwhile, or the destination, or both, or neither.
func rekeying(s Spec) Workload {
	keys, destination := s.keys(13), s.Stream+".out"
	return Workload{
		Journals: s.journals(),
		Streams:  []Stream{{s.Stream, s.Partitions, int(s.Seed & 1)}, {destination, 5, int(s.Seed >> 1 & 1)}},
		Senders:  []Sender{s.input(keys, producer.Config{RefreshInterval: 2 * time.Second})},
		Member: func(ctx context.Context, p *Process) error {
			return p.supervise(ctx, func(cluster *superstream.Cluster) error {
				stage, err := pipeline.New(cluster, pipeline.Config{
					From: consumer.Config{Stream: s.Stream, Group: groupName},
					To:   producer.Config{Stream: destination, RefreshInterval: time.Duration(1+p.Member%8) * time.Second},
					// By the seed, all members of a pure handler do without journals, or every other one.
					Pure: s.Handler == PureHandler && (s.Seed>>2&1 == 0 || p.Member%2 == 0),
				})
				if err != nil {
					return err
				}
				return stage.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
					return s.rekey(ctx, p, d, out)
				})
			})
		},
		Rules: ledger.Rules{Keys: keys, Pipeline: true},
	}
}

func (s Spec) journals() (names []string) {
	for i := range s.Partitions {
		names = append(names, journal.Of{Partition: fmt.Sprint(s.Stream, "-", i), Group: groupName}.Name())
	}
	return names
}

func outputKey(m ledger.Message) string { return fmt.Sprint("r", m.Key) }

// rekey records a run of the spec's handler, and then sends its outputs, each of which names the run.
func (s Spec) rekey(ctx context.Context, p *Process, d *superstream.Delivery, out *pipeline.Output) error {
	mark, input := Parse(d.Body)
	if mark != Numbered {
		return nil
	}
	outputs, hash := handlers[s.Handler](input.Number, p.Member), fnv.New64a()
	fmt.Fprint(hash, outputs)
	run := ledger.NewRun(hash.Sum64(), uint8(len(outputs)))
	p.Note(d.Partition, ledger.Event{Kind: ledger.Handled, Number: input.Number, Value: int64(run)})
	work := 5 * time.Millisecond
	if input.Number%5 == 0 { // Long enough for a fault to come between two outputs.
		work *= 30
	}
	for i, o := range outputs {
		s.work(ctx, work)
		m := ledger.Message{Number: input.Number, Key: o.key, Index: uint8(i), Run: run}
		if err := out.Send(ctx, superstream.Message{Key: outputKey(m), Body: Body(Numbered, m)}); err != nil {
			return err
		}
	}
	return nil
}

// lagging is nil once the group has committed all of its sources, and has no timer or window left.
func (w Workload) lagging(ctx context.Context, p *Process) error {
	cluster, err := p.Connect(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	for _, source := range w.Streams[:len(w.Streams)-1] {
		lags, err := consumer.Lag(ctx, cluster, consumer.Config{Stream: source.Name, Group: groupName})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(lags, func(l consumer.PartitionLag) bool { return l.Lag > 0 }) {
			return fmt.Errorf("the lag is %+v", lags)
		}
	}
	if w.Rules.Stateful {
		_, err = w.spec.counts(ctx, cluster, ledger.Kept)
	}
	return err
}
