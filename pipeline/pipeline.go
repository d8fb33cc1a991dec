// Package pipeline reads one super stream and writes others, and stores each output
// exactly once: through kills, hand-overs, lost nodes and a frozen former owner.
//
// A handler's outputs go first to the source partition's journal, which is a stream that
// Warren keeps for that. Whoever owns the partition sends them on from there, under a producer
// name of the partition's own, and numbers each by its input's offset and its place among that
// input's outputs. Every owner therefore sends a gapless run of the same messages with the same
// numbers, and the broker drops those that it has. The source is committed only when all
// earlier outputs are stored.
//
// With [Config.State] or [Config.With], the journal also has each run's changes of state and the
// place in every source. Package state has the values, timers and windows.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/keyed"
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
	hiddenLookup //nolint:unused // keyed.Of reaches it.
	cluster      *superstream.Cluster
	from         consumer.Config
	destinations []Destination
	pure         bool
	plan         *plan // nil without state or further sources
	pauses       pauses
	consumer     atomic.Pointer[consumer.Consumer]
	current      atomic.Pointer[run]
}

type hiddenLookup = keyed.Hidden[keyed.Lookup] //nolint:unused // keyed.Of reaches it.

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
	original []string // the source's partitions at the start, or the shards'
	state    atomic.Pointer[stateful]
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
	p.pauses.of, *keyed.Of(p) = map[string]bool{}, p.lookup
	if err := p.replaceConsumer(cfg.From); err != nil {
		return nil, err
	}
	if p.plan, err = cfg.plan(); err != nil {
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
	err := p.consumer.Load().RunProcessor(r.ctx, r.open)
	for _, status := range p.consumer.Load().Status() {
		if s := r.stage(status.Partition); s != nil { // A handler that ignores its context keeps it open.
			s.Close(journal.Ended()) // The next owner sends again what is unconfirmed.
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
	if r.original = source.Names(); r.plan == nil {
		err = r.checkPartitions(len(source.Partitions))
	} else {
		err = r.prepareState(source)
	}
	if err != nil {
		return err
	}
	for _, d := range r.destinations {
		t, err := newTarget(r.ctx, d, len(r.original), r.pure)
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
func (r *run) open(ctx context.Context, e superstream.PartitionEvent) (consumer.Processor, error) {
	partitions := len(r.consumer.Load().Status())
	if err := r.checkPartitions(partitions); err != nil {
		return nil, err
	}
	s := newStage(r, e.Partition)
	var opened processor = s
	switch {
	case r.plan != nil:
		opened = newShard(ctx, newJournalled(s, partitions), slices.Index(r.original, e.Partition))
	case !r.pure:
		opened = newJournalled(s, partitions)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stages[e.Partition] = opened
	return opened, nil
}

// Status describes each partition of the source, as [consumer.Consumer.Status] does. A
// partition that is waiting for a destination or its journal has the reason in Err. With state, it
// lists the partitions that the stream had when the group began, each for all that is read with it.
func (p *Pipeline) Status() []consumer.PartitionStatus {
	status := p.consumer.Load().Status()
	if r := p.current.Load(); r != nil {
		for i := range status {
			s := r.stage(status[i].Partition)
			if s == nil || !status[i].Owned {
				continue
			}
			if status[i].Err == nil {
				status[i].Err = s.trouble()
			}
			if s, ok := s.(*shard); ok {
				s.describe(&status[i])
			}
		}
	}
	return status
}

// Ready is [consumer.Consumer.Ready] for the source. It also fails while a journal, or a
// partition of a destination that is in use, is recovering.
func (p *Pipeline) Ready() error {
	if r := p.current.Load(); r != nil {
		for _, s := range p.consumer.Load().Status() {
			if stage := r.stage(s.Partition); stage != nil && s.Owned {
				if err := stage.trouble(); err != nil {
					return err
				}
			}
		}
	}
	return p.consumer.Load().Ready()
}
