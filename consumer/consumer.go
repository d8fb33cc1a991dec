// Package consumer reads a super stream: every partition in order, and the
// partitions in parallel.
//
// Without a group, a consumer reads all partitions and stores nothing. With
// one, the instances that share its name share the partitions, each of which
// has one owner at a time, and offsets are committed after messages have been
// handled. Either way a consumer recovers by itself from lost connections and
// nodes, and fetches only as fast as its handler works.
package consumer

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Handler handles one message. It is called for one message at a time in each
// partition, and for several partitions at once. An error or a panic goes to
// [Config.OnFailure].
//
// Its context has the values of Run's, but outlives it: it ends when the
// partition is lost, or when [Config.DrainTimeout] has run out.
type Handler func(ctx context.Context, d *superstream.Delivery) error

// BatchHandler is a [Handler] for a run of messages from one partition, in
// order. A batch is never empty, and succeeds or fails as a whole.
type BatchHandler func(ctx context.Context, batch []superstream.Delivery) error

// Middleware wraps every call of a handler, retries included. Around a
// [Handler] it sees batches of one.
type Middleware func(next BatchHandler) BatchHandler

// Decode returns a handler that decodes each body for handle. A body that does
// not decode is a failure like any other.
func Decode[T any](c codec.Codec[T], handle func(ctx context.Context, v T, d *superstream.Delivery) error) Handler {
	return func(ctx context.Context, d *superstream.Delivery) error {
		v, err := c.Decode(d.Body)
		if err != nil {
			return err
		}
		return handle(ctx, v, d)
	}
}

// Consumer reads one super stream. Its methods are safe for concurrent use,
// from handlers too, but it runs only once at a time.
type Consumer struct {
	cfg     Config
	cluster *superstream.Cluster

	mu       sync.Mutex
	running  bool
	workers  []*worker       // of the current run, or else the last
	pauseAll bool            // holds for the partitions that are not in paused
	paused   map[string]bool // by partition
	resumed  chan struct{}   // closed and replaced when a partition may go on
}

// New checks cfg and returns a consumer. It does not touch the broker, and has
// nothing to close: all that a run opens ends with it.
func New(cluster *superstream.Cluster, cfg Config) (*Consumer, error) {
	if cluster == nil {
		return nil, access.ErrNoCluster
	}
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	return &Consumer{cfg: cfg, cluster: cluster, paused: map[string]bool{}, resumed: make(chan struct{})}, nil
}

// Run gives each message to handle, until ctx ends, the end set by StopAtEnd or
// MaxMessages is reached, or something fails for good. It then takes no more
// messages, gives running handlers the drain timeout, commits, and leaves the
// group. It returns nil unless something failed, or ctx ended before an end that
// was set. A handler's failure is a [*HandlerError].
func (c *Consumer) Run(ctx context.Context, handle Handler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, target{handle: func(ctx context.Context, one []superstream.Delivery) error { return handle(ctx, &one[0]) }})
}

// RunBatch is Run for a handler of batches. A batch has what has arrived, up to
// [Config.BatchSize]; none is held back to fill it.
func (c *Consumer) RunBatch(ctx context.Context, handle BatchHandler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, target{handle: handle, batches: true})
}

var errNoHandler = errs.Invalid("the handler is nil")

// Pause stops handing over the messages of the named partitions, or of all if
// none is named. Running handlers finish. The consumer stays in its group, and
// fetches no more than its buffer holds. Once a run has found its partitions,
// a name that is not among them is an error, and nothing changes.
func (c *Consumer) Pause(partitions ...string) error { return c.setPaused(true, partitions) }

// Resume undoes Pause. On a parked partition it tries the failed message again.
func (c *Consumer) Resume(partitions ...string) error { return c.setPaused(false, partitions) }

func (c *Consumer) setPaused(paused bool, partitions []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range partitions {
		if len(c.workers) > 0 && !slices.ContainsFunc(c.workers, func(w *worker) bool { return w.name == name }) {
			return errs.Invalid("the consumer has no partition %q: use a name such as %q", name, c.workers[0].name)
		}
	}
	if len(partitions) == 0 {
		c.pauseAll = paused
		clear(c.paused)
	}
	for _, name := range partitions {
		c.paused[name] = paused
	}
	for _, w := range c.workers {
		if !paused && (len(partitions) == 0 || slices.Contains(partitions, w.name)) {
			w.parked = nil
		}
		c.updateHeld(w)
	}
	close(c.resumed)
	c.resumed = make(chan struct{})
	return nil
}

func (c *Consumer) isPaused(partition string) bool {
	if paused, ok := c.paused[partition]; ok {
		return paused
	}
	return c.pauseAll
}

// updateHeld needs the lock.
func (c *Consumer) updateHeld(w *worker) { w.held.Store(w.parked != nil || c.isPaused(w.name)) }

func (c *Consumer) setParked(w *worker, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.parked = cause
	c.updateHeld(w)
}

// awaitResume waits while w is paused or parked. It returns false if ctx ends.
func (c *Consumer) awaitResume(ctx context.Context, w *worker) bool {
	for w.held.Load() {
		c.mu.Lock()
		resumed, held := c.resumed, w.held.Load()
		c.mu.Unlock()
		if held {
			select {
			case <-resumed:
			case <-ctx.Done():
				return false
			}
		}
	}
	return ctx.Err() == nil
}

func (c *Consumer) currentWorkers() []*worker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.workers)
}

// Commit stores how far each owned partition has been handled, and checks that
// it was stored. The message that a running handler has is not included.
func (c *Consumer) Commit(ctx context.Context) error {
	if c.cfg.Group == "" {
		return errNoGroup
	}
	var all []error
	for _, w := range c.currentWorkers() {
		if t := w.term.Load(); t != nil {
			all = append(all, t.commit(ctx, t.handled.Load()))
		}
	}
	return errors.Join(all...)
}

// CommitOffset stores offset as the last one handled in a partition. An offset
// at or before the committed one changes nothing. If the consumer does not own
// the partition, the error matches [ErrOwnershipLost].
func (c *Consumer) CommitOffset(ctx context.Context, partition string, offset int64) error {
	if c.cfg.Group == "" {
		return errNoGroup
	}
	for _, w := range c.currentWorkers() {
		if t := w.term.Load(); t != nil && w.name == partition {
			if read := t.read.Load(); offset > read {
				return errs.Invalid("offset %d of partition %q has not been read yet (the last is %d), and committing it would skip messages", offset, partition, read)
			}
			return t.commit(ctx, offset)
		}
	}
	return notOwned(partition)
}

// PartitionStatus is a consumer's state on one partition.
type PartitionStatus struct {
	Partition string
	// Owned says that this consumer is the one that reads the partition.
	Owned bool
	// Connected is false before the partition is reached, while it is recovering
	// and once the run has left it.
	Connected bool
	// Paused is true after Pause, and Parked after a failure under [Park].
	Paused, Parked bool
	// Handled is the last offset that is done with, and Committed the last that
	// is stored, while the partition is owned or when it last was. Each is -1
	// if there is none.
	Handled, Committed int64
	// BufferedBytes is what the partition takes of [Config.BufferBytes].
	BufferedBytes int
	// Err is why the partition is parked or recovering.
	Err error
}

// Status describes each partition of the current run, or else of the last, in
// the broker's order. It does not touch the broker; for that there is [Lag].
func (c *Consumer) Status() []PartitionStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := make([]PartitionStatus, len(c.workers))
	for i, w := range c.workers {
		s := PartitionStatus{
			Partition: w.name, Owned: w.term.Load() != nil, Connected: w.connected,
			Paused: c.isPaused(w.name), Parked: w.parked != nil, Handled: -1, Committed: -1, Err: w.trouble,
		}
		if s.Parked {
			s.Err = w.parked
		}
		if t := w.latest.Load(); t != nil {
			s.Handled, s.Committed, s.BufferedBytes = t.handled.Load(), t.committed.Load(), t.feed.buffered()
		}
		status[i] = s
	}
	return status
}
