// Package engine buffers, batches, confirms and resends messages. Package producer is its
// public face, and documents what each method promises. A pipeline and an outbox use it
// directly, with [Options] that users do not have.
//
// Send encodes a message once, into its partition's lane: a queue of unconfirmed messages with rising ids.
// The writer pulls from the lanes when its socket is free. A lane with nothing in flight goes at once; a
// busy one spaces out frames that are not full, since the broker makes a chunk of each. Confirms move the
// lane's head. A new link first asks internal/dedup what is stored, and sends the rest again under the same
// name. A sub-entry is resent as it was packed.
//
// The broker can have sequences whose messages it never wrote: a hole. A hole's snapshot is always the last
// chunk of its leader's epoch, so dedup bisects the log for the ends of epochs, once for each, and reads
// back through the trailers to find where the hole starts. A lane fills a hole under a name that is made
// from it, and sends nothing beyond until it is full. Every writer of a name does that alike, so they can
// overlap.
//
// The broker stops reading a connection that has 50,000 entries unconfirmed, and never gives back those
// that a dead leader held. So a connection's publishers share a smaller window, each has a minimum, and a
// connection that lost entries in flight is replaced.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/superstream"
)

// callbackGrace is how long Close waits for callbacks after its context has ended.
const callbackGrace = time.Second

var errProducerClosed = errs.Errorf(superstream.ErrClosed, "the producer is closed")

// Producer publishes to one super stream. It is safe for concurrent use.
// Messages with one key are stored in the order that they were accepted.
type Producer struct {
	cfg        Config
	cluster    *superstream.Cluster
	pool       *conn.Pool
	hooks      *superstream.Hooks
	reference  reference
	started    time.Time
	hashes     bool // routing is the default
	frameMax   int
	maxPacked  int   // the most that goes into a sub-entry
	runBytes   int   // the most data in a record of several messages
	noFilters  error // why filter values cannot be sent, if they cannot
	ctx        context.Context
	stop       context.CancelCauseFunc
	health     context.Context // also ends when a partition has failed for good
	fail       context.CancelCauseFunc
	goroutines sync.WaitGroup

	outlet      *Outlet               // nil unless it is a pipeline's
	horizon     Horizon               // nil unless the name's holders may overlap
	switching   *semaphore.Weighted   // is held to change the layout
	sealing     sync.RWMutex          // keeps a message for several lanes on one side of a switch
	growth      growth.Writer         // what changes in it is guarded by switching
	owesBarrier bool                  // the next switch must take a new barrier; guarded by switching
	unswitched  atomic.Pointer[error] // why the added partitions are not used, if that will not pass by itself
	attached    <-chan error          // of the lanes that were added last; guarded by switching
	unattached  int                   // how many of them it has yet to tell of; likewise
	lock        nameLock
	contested   bool         // the name was not free, and has yet to be waited for; guarded by switching
	identity    atomic.Int64 // of the first partition, once sequences are routed by its notes
	advancing   atomic.Bool  // a goroutine is doing what TrySend could not wait for

	layout     atomic.Pointer[layout]
	maxBlock   atomic.Int64
	scattered  atomic.Bool  // there are more than manyLanes
	ticks      atomic.Int64 // a clock that is cheap to read for every message
	numbering  atomic.Int32
	closing    atomic.Bool
	warned     atomic.Bool // of a message that AMQP 0-9-1 cannot carry
	retire     sync.Once
	callbacks  callbacks
	failures   failures
	sendErrors sendErrors
	room       *room.Room
	opening    atomic.Pointer[error] // why a lazy producer has not found its stream yet
	waiters    sync.Pool             // its own, since a channel cannot leave the synctest bubble that made it
}

// New returns a producer that has reached every partition's leader, unless it is lazy or an
// outlet. The context bounds only this call. A message that fails has a *E as its error.
func New[E failureFields, P errorPointer[E]](ctx context.Context, cluster *superstream.Cluster, cfg Config, opts Options) (*Producer, error) {
	if cluster == nil {
		return nil, access.ErrNoCluster
	}
	hashes := cfg.Routing == nil
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	pool := access.Pool(cluster)
	p := &Producer{
		cfg: cfg, cluster: cluster, pool: pool, hooks: access.Hooks(cluster), started: time.Now(), hashes: hashes,
		room: room.New(cfg.BufferBytes), switching: semaphore.NewWeighted(1),
		outlet: opts.Outlet, horizon: opts.Horizon, sendErrors: sendErrorsOf[E, P]{},
	}
	p.growth = growth.Writer{Pool: pool, Role: conn.Publishing, History: new(growth.History), Stream: cfg.Stream, Name: cfg.Name, Hashes: hashes, Horizon: opts.Horizon}
	if o := p.outlet; o != nil { // Its name passes from owner to owner, and they may overlap.
		p.room, p.growth.History = o.Room, o.History
		p.growth.HasPeers, p.growth.Moves = true, o.Moves
		p.growth.Role = conn.Tracking // Its pipeline is likely to have that connection.
	} else if _, taken := named.LoadOrStore(p.nameInUse(), true); taken && cfg.Name != "" {
		return nil, errs.Invalid("producer.Config.Name %q is in use on %q by another producer of this handle: close that one first", cfg.Name, cfg.Stream)
	}
	p.ctx, p.stop = context.WithCancelCause(pool.Context())
	p.health, p.fail = context.WithCancelCause(p.ctx)
	p.layout.Store(&layout{p: p, replaced: make(chan struct{})})
	if p.lazy() {
		p.spawn(p.openLazily)
	} else if err := p.open(ctx); err != nil {
		p.shutdown(err)
		return nil, err
	}
	return p, nil
}

// lazy is not for an outlet, which attaches late anyway.
func (p *Producer) lazy() bool { return p.cfg.Lazy && p.outlet == nil }

// spawn runs f on a goroutine that both Close and the cluster's Close wait for.
func (p *Producer) spawn(f func()) bool {
	p.goroutines.Add(1)
	if !p.pool.Go(func() { defer p.goroutines.Done(); f() }) {
		p.goroutines.Done()
		return false
	}
	return true
}

// keepTime advances the coarse clock, and enforces the timeouts.
func (p *Producer) keepTime() {
	tick, limit := min(250*time.Millisecond, p.pool.Timeout()/4), p.cfg.DeliveryTimeout
	if limit > 0 {
		tick = min(tick, limit/10)
	}
	tick = max(tick, time.Millisecond)
	for retry.Sleep(p.ctx, tick) {
		// Ticks are counted, not worked out from the time, so that messages do
		// not all expire when the process wakes from being paused.
		now, expiredBefore := p.ticks.Add(1), int64(0)
		if limit > 0 {
			expiredBefore = now - int64((limit+tick-1)/tick)
		}
		for _, l := range p.layout.Load().all {
			l.inspect(expiredBefore)
		}
	}
}

// report passes a message's result to whoever is to hear of it.
func (p *Producer) report(o outcome, result Result) {
	switch {
	case o.notify != nil:
		o.notify(result)
	case o.callback != nil:
		p.callbacks.add(o.callback, result)
	case result.Err != nil:
		p.failures.add(result.Err, 1)
	}
}

// Flush waits for the results and the callbacks of all that has been accepted. It fails if
// any message without a callback ever has.
func (p *Producer) Flush(ctx context.Context) error {
	if err := p.drain(ctx); err != nil {
		return err
	}
	if err := p.callbacks.wait(ctx); err != nil {
		return err
	}
	return p.failures.err()
}

// drain waits until every message accepted before the call has its result.
func (p *Producer) drain(ctx context.Context) error {
	lanes := p.layout.Load().all
	waits := make([]chan struct{}, len(lanes))
	for i, l := range lanes {
		waits[i] = l.startFlush()
	}
	for i, done := range waits {
		if done == nil {
			continue
		}
		select {
		case <-done:
		case <-ctx.Done():
			for j, l := range lanes {
				l.dropFlush(waits[j])
			}
			return fmt.Errorf("flush partition %q: %w", lanes[i].name, lanes[i].interrupted(ctx))
		}
	}
	return nil
}

// Close refuses new messages, flushes, and fails what is left when the context ends.
func (p *Producer) Close(ctx context.Context) error {
	p.closing.Store(true)
	err := p.Flush(ctx)
	p.shutdown(errProducerClosed)
	if ctx.Err() == nil {
		return err
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), callbackGrace)
	defer cancel()
	_ = p.callbacks.wait(grace) // The context's end is reported below.
	if failed := p.failures.err(); failed != nil && errors.Is(err, context.Cause(ctx)) {
		return fmt.Errorf("%w; %w", err, failed)
	}
	return err
}

func (p *Producer) shutdown(cause error) {
	p.stop(cause)
	p.goroutines.Wait()
	p.retire.Do(func() {
		named.Delete(p.nameInUse())
		p.returnReference()
	})
}
