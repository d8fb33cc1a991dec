package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const (
	groupStream = "s"
	// evenFor is how long the shares must stay even to count as settled.
	evenFor = time.Second
)

// Way is the call with which a group's members consume.
type Way int

// The ways.
const (
	ByHandler Way = iota
	ByProcessor
	ByDeferredHandler
	BySink
)

// Group is the workload of one producer and one consumer group. Its zero value has default settings.
type Group struct {
	Way Way
	// InStore keeps the offsets outside the broker.
	InStore bool

	database  database
	world     *World
	input     *Input
	confirmed []time.Duration
	ledger    Ledger

	mu      sync.Mutex
	members map[int]*consumer.Consumer // those that are running
	random  *rand.Rand
}

// Start declares the super stream and starts the producer.
func (g *Group) Start(ctx context.Context, w *World) error {
	g.world, g.members, g.random = w, map[int]*consumer.Consumer{}, w.Random(1)
	g.database.offsets = map[[2]string]int64{}
	err := w.Declare(ctx, groupStream, w.Partitions)
	if err != nil {
		return err
	}
	g.input, err = StartInput(ctx, w, producer.Config{Stream: groupStream})
	return err
}

// Member consumes. Like a supervised program, it starts again if the cluster is
// unavailable before it has got going.
func (g *Group) Member(ctx context.Context, p *Process) error {
	cluster, err := p.Connect(ctx, g.hooks(p))
	if err != nil {
		return nil // It left before it could connect.
	}
	defer cluster.Close()
	defer g.enrol(p, nil)
	cfg := consumer.Config{Stream: groupStream, Group: "g"}
	if g.InStore {
		cfg.Store = store{&g.database, p}
	}
	for {
		c, err := consumer.New(cluster, cfg)
		if err != nil {
			return err
		}
		g.enrol(p, c)
		err = g.run(ctx, p, c)
		g.world.Tracef("%s has returned: %v", p.Name, err)
		if ctx.Err() != nil && g.world.Stranded(p.Member) && (err == nil || errors.Is(err, consumer.ErrOwnershipLost)) {
			g.ledger.Failed(g.world.Now(), p.Member)
			return nil
		}
		if !superstream.Retryable(err) || slices.ContainsFunc(c.Status(), func(s consumer.PartitionStatus) bool { return s.Handled >= 0 }) {
			return err
		}
		if !retry.Sleep(ctx, 100*time.Millisecond) {
			return nil
		}
	}
}

func (g *Group) run(ctx context.Context, p *Process, c *consumer.Consumer) error {
	handle := func(ctx context.Context, d *superstream.Delivery) error { return g.handle(ctx, p, *d) }
	switch g.Way {
	case ByProcessor:
		return c.RunProcessor(ctx, func(context.Context, superstream.PartitionEvent) (consumer.Processor, error) {
			return stateless(handle), nil
		})
	case ByDeferredHandler:
		return g.runDeferred(ctx, c, handle)
	case BySink:
		return c.RunSink(ctx, consumer.Batching{Wait: 50 * time.Millisecond}, func(ctx context.Context, batch []superstream.Delivery) error {
			return g.handle(ctx, p, batch...)
		})
	default:
		return c.Run(ctx, handle)
	}
}

// stateless is a processor that has only a handler.
type stateless consumer.Handler

func (s stateless) Handle(ctx context.Context, d *superstream.Delivery) error { return s(ctx, d) }
func (stateless) Flush(context.Context, int64) error                          { return nil }
func (stateless) Close(context.Context)                                       {}

// runDeferred finishes each message on a goroutine of its own, after the one before it in its partition.
func (g *Group) runDeferred(ctx context.Context, c *consumer.Consumer, handle consumer.Handler) error {
	var (
		work sync.WaitGroup
		last sync.Map // by partition, a channel that closes when its latest message is done
	)
	defer work.Wait()
	return c.RunDeferred(ctx, func(ctx context.Context, d *superstream.Delivery, done func(error)) error {
		finished := make(chan struct{})
		previous, _ := last.Swap(d.Partition, finished)
		work.Go(func() {
			defer close(finished)
			if earlier, ok := previous.(chan struct{}); ok {
				<-earlier
			}
			if ctx.Err() != nil {
				done(ctx.Err())
				return
			}
			done(handle(ctx, d))
		})
		return nil
	})
}

func (g *Group) enrol(p *Process, c *consumer.Consumer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members[p.Member] = c
}

func (g *Group) hooks(p *Process) superstream.Hooks {
	w := g.world
	tell := func(what string) func(superstream.PartitionEvent) {
		return func(e superstream.PartitionEvent) {
			w.Tracef("%s: %s %s at offset %d", p.Name, what, e.Partition, e.Offset)
		}
	}
	return superstream.Hooks{
		Assigned: tell("assigned"), Revoked: tell("revoked"),
		Lost: func(e superstream.PartitionEvent) {
			tell("lost")(e)
			// A store or a processor goes back to the last commit, even if the same member goes on.
			if (g.InStore || g.Way == ByProcessor) && w.withoutMajority(w.Now()) {
				g.ledger.Failed(w.Now(), p.Member)
			}
		},
		Committed: func(e superstream.PartitionEvent) { g.ledger.Committed(w.Now(), p.Member, e.Partition, e.Offset) },
	}
}

// handle mostly takes a moment, and now and then long enough for a fault to meet it.
func (g *Group) handle(ctx context.Context, p *Process, batch ...superstream.Delivery) error {
	call := Call{Span: Span{From: g.world.Now()}, Member: p.Member}
	g.mu.Lock()
	work := time.Duration(g.random.Int64N(int64(20 * time.Millisecond)))
	if g.random.IntN(10) == 0 {
		work *= 25
	}
	g.mu.Unlock()
	call.Done = retry.Sleep(ctx, work)
	if err := p.Proceed(); err != nil {
		return err
	}
	call.To = g.world.Now()
	for _, d := range batch {
		call.Number, call.Partition, call.Offset = Number(&d), d.Partition, d.Offset
		g.ledger.Called(call)
	}
	if !call.Done {
		return ctx.Err()
	}
	return nil
}

// Settle waits for even shares, and then for the last message.
func (g *Group) Settle(context.Context) {
	w := g.world
	evenSince := w.Now()
	settled := w.Await(w.Quiet()+afterChange+evenFor, func() bool {
		if !g.even() {
			evenSince = w.Now()
		}
		return w.Now()-evenSince >= evenFor
	})
	if !settled {
		w.Failf("uneven: the shares of %d partitions are %v at %v", w.Partitions, g.shares(), w.Now())
	}
	g.confirmed = g.input.Finish()
	w.Await(w.Quiet()+2*time.Minute, func() bool { return g.ledger.Handled() >= len(g.confirmed) })
}

// shares counts the partitions of each member that is to be running at the end.
func (g *Group) shares() (shares []int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, member := range g.world.Survivors() {
		owned := 0
		if c := g.members[member]; c != nil {
			owned = len(slices.DeleteFunc(c.Status(), func(s consumer.PartitionStatus) bool { return !s.Owned }))
		}
		shares = append(shares, owned)
	}
	return shares
}

func (g *Group) even() bool {
	shares, total := g.shares(), 0
	for _, share := range shares {
		total += share
	}
	return total == g.world.Partitions && slices.Max(shares)-slices.Min(shares) <= 1
}

// Check checks what is stored and what was handled.
func (g *Group) Check(ctx context.Context) {
	CheckStored(ctx, g.world, groupStream, len(g.confirmed))
	g.ledger.Check(g.world.Schedule, g.confirmed, g.world.Failf)
}
