// Package pipeline reads one super stream and writes others, and stores each output
// exactly once: through kills, hand-overs, lost nodes and a frozen former owner.
//
// A handler's outputs go first to the source partition's journal, which is a stream that
// Warren keeps for that. Whoever owns the partition sends them on from there, under a producer
// name of the partition's own, and numbers each by its input's offset and its place among that
// input's outputs. Every owner therefore sends a gapless run of the same messages with the same
// numbers, and the broker drops those that it has. The source is committed only when all
// earlier outputs are stored.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// MaxPartitions is the most partitions that a source can have. Each writes under a name
// of its own, and a partition of the destination remembers only so many names.
const MaxPartitions = 255

// Handler turns one input into any number of outputs. It can be given an input again, and the
// outputs of exactly one of those runs are stored. A run that returns an error sends nothing,
// and the error goes to the failure policy, as that of a [consumer.Handler] does.
type Handler func(ctx context.Context, d *superstream.Delivery, out *Output) error

// Pipeline is one member of a group that moves messages from stream to stream. Its methods
// are safe for concurrent use, but it runs only once at a time.
type Pipeline struct {
	cluster      *superstream.Cluster
	from         consumer.Config
	destinations []Destination
	pure         bool
	consumer     *consumer.Consumer
	current      atomic.Pointer[run]
}

// processor is a stage, with or without a journal.
type processor interface {
	consumer.Processor
	// trouble says why outputs cannot be stored for now, if they cannot.
	trouble() error
}

// run is one call of Run.
type run struct {
	*Pipeline
	ctx      context.Context
	stop     context.CancelFunc
	handle   Handler
	targets  []*target
	original []string       // the source's partitions at the start
	history  growth.History // of the source
	spare    *room.Room     // is lent to handlers whose outputs are over their share of the buffer
	large    chan struct{}  // has a value while one handler's outputs are over that too

	mu     sync.Mutex
	stages map[string]processor // the latest of each source partition
	err    error
}

// New checks cfg and returns a pipeline. It does not touch the broker, and has nothing to close.
func New(cluster *superstream.Cluster, cfg Config) (*Pipeline, error) {
	destinations, err := cfg.destinations(cluster)
	if err != nil {
		return nil, err
	}
	p := &Pipeline{cluster: cluster, from: cfg.From, destinations: destinations, pure: cfg.Pure}
	if p.consumer, err = consumer.New(cluster, cfg.From); err != nil {
		return nil, err
	}
	return p, nil
}

// Run gives each input to handle, and ends as [consumer.Consumer.Run] does. A destination
// that fails for good ends it too, whatever the failure policy.
func (p *Pipeline) Run(ctx context.Context, handle Handler) error {
	if handle == nil {
		return errs.Invalid("the handler is nil")
	}
	r := &run{Pipeline: p, handle: handle, stages: map[string]processor{}, large: make(chan struct{}, 1)}
	r.spare = room.New(p.destinations[0].To.BufferBytes / 2)
	r.ctx, r.stop = context.WithCancel(ctx)
	defer r.stop()
	if !p.current.CompareAndSwap(nil, r) {
		return errors.New("the pipeline is running already: make another with New")
	}
	defer p.current.Store(nil)
	defer func() {
		for _, t := range r.targets {
			t.close()
		}
	}()
	if err := r.prepare(); err != nil {
		if errors.Is(ctx.Err(), context.Canceled) && !p.from.StopAtEnd && p.from.MaxMessages == 0 {
			return nil
		}
		return err
	}
	err := p.consumer.RunProcessor(r.ctx, r.open)
	for _, status := range p.consumer.Status() {
		if s := r.stage(status.Partition); s != nil { // A handler that ignores its context keeps it open.
			s.Close(ended()) // The next owner sends again what is unconfirmed.
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return r.err
	}
	return err
}

// prepare finds what would otherwise fail only at the first output.
func (r *run) prepare() error {
	source, err := topology.Discover(r.ctx, r.cluster, r.from.Stream)
	if err != nil {
		return err
	}
	if err := r.checkPartitions(len(source.Partitions)); err != nil {
		return err
	}
	r.original = source.Names()
	for _, d := range r.destinations {
		t, err := newTarget(r.ctx, d, len(source.Partitions), r.pure)
		if err != nil {
			return fmt.Errorf("destination %q: %w", d.Name, err)
		}
		r.targets = append(r.targets, t)
	}
	return nil
}

func (r *run) checkPartitions(count int) error {
	if count <= MaxPartitions {
		return nil
	}
	return errs.Invalid("%q has %d partitions, each of which writes under a name of its own, and the broker remembers only %d names in a partition: use a source with fewer",
		r.from.Stream, count, MaxPartitions)
}

// fail ends the run, which returns err unless it has failed already.
func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
	r.stop()
}

func (r *run) stage(partition string) processor {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stages[partition]
}

// open is the consumer's Opener.
func (r *run) open(_ context.Context, e superstream.PartitionEvent) (consumer.Processor, error) {
	partitions := len(r.consumer.Status())
	if err := r.checkPartitions(partitions); err != nil {
		return nil, err
	}
	s := newStage(r, e.Partition)
	var opened processor = s
	if !r.pure {
		opened = newJournalled(s, partitions)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stages[e.Partition] = opened
	return opened, nil
}

// ended is the context for closing without a wait.
func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Status describes each partition of the source, as [consumer.Consumer.Status] does. A
// partition that is waiting for a destination or its journal has the reason in Err.
func (p *Pipeline) Status() []consumer.PartitionStatus {
	status := p.consumer.Status()
	if r := p.current.Load(); r != nil {
		for i := range status {
			if s := r.stage(status[i].Partition); s != nil && status[i].Owned && status[i].Err == nil {
				status[i].Err = s.trouble()
			}
		}
	}
	return status
}

// Ready is [consumer.Consumer.Ready] for the source. It also fails while a journal, or a
// partition of a destination that is in use, is recovering.
func (p *Pipeline) Ready() error {
	if r := p.current.Load(); r != nil {
		for _, s := range p.consumer.Status() {
			if stage := r.stage(s.Partition); stage != nil && s.Owned {
				if err := stage.trouble(); err != nil {
					return err
				}
			}
		}
	}
	return p.consumer.Ready()
}

// Pause is [consumer.Consumer.Pause] for the source.
func (p *Pipeline) Pause(partitions ...string) error { return p.consumer.Pause(partitions...) }

// Resume is [consumer.Consumer.Resume] for the source.
func (p *Pipeline) Resume(partitions ...string) error { return p.consumer.Resume(partitions...) }

// Unpark is [consumer.Consumer.Unpark] for the source.
func (p *Pipeline) Unpark(partition string, offset int64, action consumer.Action) error {
	return p.consumer.Unpark(partition, offset, action)
}
