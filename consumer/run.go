package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/sac"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// run is what the partitions of one call of Run, or of its like, have in common.
type run struct {
	cfg     *Config
	cluster *superstream.Cluster
	pool    *conn.Pool
	hooks   *superstream.Hooks
	log     *slog.Logger
	handler dispatch.Handler
	opener  Opener
	inPlace bool // the handler takes chunks

	retriesOf string // as in Consumer

	alive context.Context // ends with the caller's context, or at a failure
	abort context.CancelFunc
	ctx   context.Context // also ends when MaxMessages is reached

	share       atomic.Int64 // each partition's part of the buffer
	quota       *dispatch.Quota
	filter      *fetch.Filter
	deadLetters *producer.Producer
	postponed   *producer.Producer // to the retry stream
	group       group.Config
	growth      growth
	unmarkable  sync.Once // warns of a Store that cannot keep its origin

	mu  sync.Mutex
	err error // the first
}

func (c *Consumer) run(ctx context.Context, handler dispatch.Handler) error {
	return c.runWith(ctx, handler, nil)
}

// runWith has a handler, or else an opener.
func (c *Consumer) runWith(ctx context.Context, handler dispatch.Handler, opener Opener) error {
	if c.cfg.Concurrency > 1 && (handler.Each == nil || handler.Relay != nil) {
		return invalid("Concurrency works with Run only")
	}
	if !c.running.CompareAndSwap(false, true) {
		return errors.New("the consumer is running already: make another with New")
	}
	defer c.running.Store(false)
	if c.delayed != nil {
		return c.runWithDelayed(ctx, handler)
	}
	return c.runStream(ctx, handler, opener)
}

// runStream reads the consumer's own stream.
func (c *Consumer) runStream(ctx context.Context, handler dispatch.Handler, opener Opener) error {
	c.mu.Lock()
	c.partitions = nil
	c.mu.Unlock()

	cfg, pool := &c.cfg, access.Pool(c.cluster)
	r := &run{
		cfg: cfg, cluster: c.cluster, pool: pool, hooks: access.Hooks(c.cluster), log: pool.Log(), handler: wrap(handler, cfg.Middleware), opener: opener, inPlace: handler.Walk != nil,
		filter: fetch.NewFilter(cfg.Filter, cfg.MatchUnfiltered, cfg.FilterValueOf), retriesOf: c.retriesOf,
		group: group.Config{
			Pool: pool, Log: pool.Log(), Stream: cfg.Stream, Group: cfg.Group,
			StopAtEnd: cfg.StopAtEnd, Self: sac.NewMemberID(), Signs: group.NewSigns(),
		},
	}
	r.alive, r.abort = context.WithCancel(ctx)
	defer r.abort()
	var stop context.CancelFunc
	r.ctx, stop = context.WithCancel(r.alive)
	defer stop()
	r.quota = dispatch.NewQuota(cfg.MaxMessages, stop)

	if err := c.supervise(r); err != nil && (ctx.Err() == nil || errors.Is(ctx.Err(), context.DeadlineExceeded)) {
		r.fail(err)
	}
	r.abort()
	r.closeOutlets()
	partitions := c.currentPartitions()
	complete := len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p *partition) bool { return !p.complete })
	if ctx.Err() != nil && (cfg.StopAtEnd || r.quota != nil) && !complete && !r.quota.Spent() {
		r.note(fmt.Errorf("the run was stopped before its end: %w", context.Cause(ctx)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// supervise starts a loop for each partition, and returns when all have ended.
func (c *Consumer) supervise(r *run) error {
	stream, err := topology.Discover(r.ctx, c.cluster, r.cfg.Stream)
	if err != nil {
		return err
	}
	names, err := r.cfg.choose(stream.Names())
	if err != nil {
		return err
	}
	// One that reads the first few is as a member that has yet to hear of a growth.
	if !slices.Equal(names, stream.Names()[:len(names)]) && len(r.cfg.Partitions) > 0 {
		r.group.Subset = names
	}
	if err := r.openOutlets(names); err != nil {
		return err
	}
	original, err := r.originalPartitions(stream)
	if err != nil {
		return err
	}

	if err := r.noticeGrowth(stream); err != nil {
		return err
	}

	var loops, helpers sync.WaitGroup
	if !stream.Plain && len(r.cfg.Partitions) == 0 && !r.cfg.StopAtEnd && r.cfg.RefreshInterval >= 0 {
		r.growth.found = make(chan []string)
	}
	c.add(r, &loops, stream.Names(), names, original)
	if r.growth.found != nil {
		loops.Go(func() { c.follow(r, &loops) })
	}
	ctx, cancel := context.WithCancel(r.ctx)
	if r.cfg.Group != "" && !r.cfg.StopAtEnd {
		helpers.Go(func() { group.NewSharer(r.group, c.groupPartitions).Keep(ctx) })
	}
	loops.Wait()
	cancel()
	helpers.Wait()
	return nil
}

// add starts a loop for each of the chosen partitions that has none. Config.Start is for
// the original ones.
func (c *Consumer) add(r *run, loops *sync.WaitGroup, all, chosen, original []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	had := len(c.partitions)
	for _, name := range chosen {
		if c.partition(name) == nil {
			c.partitions = append(c.partitions, newPartition(name, len(c.partitions), r.cfg.startOf(name, slices.Contains(original, name)), had > 0))
		}
	}
	if known := r.growth.byIndex.Load(); known == nil || len(all) > len(*known) {
		byIndex := make([]*partition, len(all))
		for i, name := range all {
			byIndex[i] = c.partition(name)
		}
		r.growth.byIndex.Store(&byIndex)
		r.growth.grown.CompareAndSwap(false, known != nil)
	}
	r.share.Store(int64(max(r.cfg.BufferBytes/len(c.partitions), 1)))
	count := len(c.partitions)
	for _, p := range c.partitions[had:] {
		p.gate.Set(dispatch.Paused, c.isPaused(p.name))
		loops.Go(func() { (&loop{run: r, p: p}).serve(count) })
	}
}

// fail stops the run, which returns err unless it has failed already.
func (r *run) fail(err error) {
	r.note(err)
	r.abort()
}

// note is fail without the stopping.
func (r *run) note(err error) {
	if f, ok := err.(*dispatch.Failure); ok { //nolint:errorlint // Only the dispatcher's own is to be converted.
		err = (*HandlerError)(f)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
}

func (r *run) event(partition string, offset int64) superstream.PartitionEvent {
	return superstream.PartitionEvent{Stream: r.cfg.Stream, Partition: partition, Group: r.cfg.Group, Offset: offset}
}
