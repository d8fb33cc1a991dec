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
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Consumer reads one super stream. Its methods are safe for concurrent use,
// from handlers too, but it runs only once at a time.
type Consumer struct {
	cfg     Config
	cluster *superstream.Cluster

	delayed   *Consumer // reads the retry stream, if there is one
	retriesOf string    // in that consumer, the stream whose retries it reads

	running atomic.Bool

	mu         sync.Mutex
	partitions []*partition    // of the current run, or else the last
	pauseAll   bool            // holds for the partitions that are not in paused
	paused     map[string]bool // by partition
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
	c := &Consumer{cfg: cfg, cluster: cluster, paused: map[string]bool{}}
	if cfg.OnFailure.Delay > 0 {
		c.delayed = c.newDelayed()
	}
	return c, nil
}

// Run gives each message to handle, until ctx ends, the end set by StopAtEnd or
// MaxMessages is reached, or something fails for good. It then takes no more
// messages, gives running handlers the drain timeout, commits, and leaves the
// group. It returns nil unless something failed, or ctx ended before an end that
// was set. A handler's failure is a [*HandlerError]. A member that ends while it is
// cut off, with messages handled and not committed, returns [ErrOwnershipLost].
func (c *Consumer) Run(ctx context.Context, handle Handler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, dispatch.Handler{Each: handle})
}

// RunBatch is Run for a handler of batches. A batch has what has arrived, up to
// [Config.BatchSize]; none is held back to fill it.
func (c *Consumer) RunBatch(ctx context.Context, handle BatchHandler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, dispatch.Handler{Batch: handle})
}

// RunDeferred is Run for a handler that finishes its messages later, in any order.
// Offsets are committed up to the oldest message that is not done, and a hand-over
// waits for those that were started. A message takes its room in the buffer until
// it and all before it are done.
//
// A partition starts no more messages while its share of BufferBytes is full. It also has at most one
// unfinished message for each 320 bytes of that share.
func (c *Consumer) RunDeferred(ctx context.Context, handle DeferredHandler) error {
	if handle == nil {
		return errNoHandler
	}
	return c.run(ctx, dispatch.Handler{Deferred: handle})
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
	reached, known := c.unreached() == "", c.allPartitions()
	for _, name := range partitions {
		if reached && len(known) > 0 && !slices.ContainsFunc(known, func(p *partition) bool { return p.name == name }) {
			return errs.Invalid("the consumer has no partition %q: use a name such as %q", name, known[0].name)
		}
	}
	for _, each := range c.both() {
		each.setGates(paused, partitions)
	}
	return nil
}

func (c *Consumer) setGates(paused bool, partitions []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(partitions) == 0 {
		c.pauseAll = paused
		clear(c.paused)
	}
	for _, name := range partitions {
		c.paused[name] = paused
	}
	for _, p := range c.partitions {
		p.gate.Set(dispatch.Paused, c.isPaused(p.name))
		if !paused && (len(partitions) == 0 || slices.Contains(partitions, p.name)) {
			p.gate.Set(dispatch.Parked, false)
		}
	}
}

func (c *Consumer) isPaused(partition string) bool {
	if paused, ok := c.paused[partition]; ok {
		return paused
	}
	return c.pauseAll
}

// partition returns nil if there is none of that name. It needs the lock.
func (c *Consumer) partition(name string) *partition {
	if i := slices.IndexFunc(c.partitions, func(p *partition) bool { return p.name == name }); i >= 0 {
		return c.partitions[i]
	}
	return nil
}

func (c *Consumer) currentPartitions() []*partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.partitions)
}

// allPartitions has those of the retry stream too.
func (c *Consumer) allPartitions() (all []*partition) {
	for _, each := range c.both() {
		all = append(all, each.currentPartitions()...)
	}
	return all
}

// unreached names a stream whose partitions the run has not found yet, if there is one.
func (c *Consumer) unreached() string {
	for _, each := range c.both() {
		if len(each.currentPartitions()) == 0 {
			return each.cfg.Stream
		}
	}
	return ""
}

// owner is the term that has a partition, or nil.
func (c *Consumer) owner(partition string) *term {
	for _, p := range c.allPartitions() {
		if p.name == partition {
			return p.owned()
		}
	}
	return nil
}

// Commit stores how far each owned partition has been handled. The message that a
// running handler has is not included. It returns nil only once the offsets would
// outlive their partitions' leaders, and waits while one is elected. If the consumer owns no
// partition, as after OnLost or the end of the run, it stores nothing and returns nil.
func (c *Consumer) Commit(ctx context.Context) error {
	if c.cfg.Group == "" {
		return errNoGroup
	}
	partitions := c.allPartitions()
	results := make([]error, len(partitions))
	var commits sync.WaitGroup
	for i, p := range partitions {
		if t := p.owned(); t != nil {
			commits.Go(func() { results[i] = t.commitAsked(ctx, t.dispatcher.Handled()) })
		}
	}
	commits.Wait()
	return errors.Join(results...)
}

// CommitOffset stores offset as the last one handled in a partition. An offset
// at or before the committed one changes nothing. If the consumer does not own
// the partition, the error matches [ErrOwnershipLost].
func (c *Consumer) CommitOffset(ctx context.Context, partition string, offset int64) error {
	if c.cfg.Group == "" {
		return errNoGroup
	}
	t := c.owner(partition)
	if t == nil {
		return notOwned(partition)
	}
	if read := t.dispatcher.Read(); offset > read {
		return errs.Invalid("offset %d of partition %q has not been read yet (the last is %d), and committing it would skip messages", offset, partition, read)
	}
	return t.commitAsked(ctx, offset)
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
	// Retries counts the calls of the handler that followed a failure, in this run.
	Retries int64
	// WaitsFor is set while the next message is held, because its key may have moved here
	// when partitions were added. It names a partition that must first be handled, and in
	// a group committed, up to WaitsForOffset.
	WaitsFor       string
	WaitsForOffset int64
	// Err is why the partition is parked or recovering, or its handler is being retried.
	Err error
	// State is set by a pipeline that has some, while it owns the partition.
	State PartitionState
}

// PartitionState describes what a pipeline keeps for one partition's keys.
type PartitionState struct {
	// Restoring says that the owner is reading the state back, and handles nothing yet.
	Restoring bool
	// Bytes is about how much memory the state takes.
	Bytes int64
	// Late counts the messages that have come after their window was closed.
	Late int64
}

// Status describes each partition of the current run, or else of the last, in
// the broker's order, and then those of the retry stream. It does not touch the broker; for that there is [Lag].
func (c *Consumer) Status() []PartitionStatus {
	partitions := c.allPartitions()
	status := make([]PartitionStatus, len(partitions))
	for i, p := range partitions {
		status[i] = p.status()
	}
	return status
}

// Ready is for a readiness probe. It returns nil if the consumer is running and every
// partition is connected, whether or not it owns any, and otherwise says why not. A parked
// partition, or a handler that is being retried, does not count. It does not touch the broker.
func (c *Consumer) Ready() error {
	switch unreached := c.unreached(); {
	case !c.running.Load():
		return errors.New("the consumer is not running")
	case unreached != "":
		return errs.Errorf(superstream.ErrUnavailable, "stream %q has not been reached yet", unreached)
	}
	for _, p := range c.allPartitions() {
		// A member that has been given a partition joins its lock, with nothing wrong.
		said := p.report()
		if !said.connected && said.phase != ended && (said.trouble != nil || !said.joined) {
			return errs.Errorf(superstream.ErrUnavailable, "partition %q is not connected: %w", p.name, cmp.Or(said.trouble, errors.New("it has not been reached yet")))
		}
	}
	return nil
}
