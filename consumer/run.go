package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// target is where a run's messages go.
type target struct {
	handle  BatchHandler
	batches bool // otherwise handle takes one message at a time
	// relay, for the iterator, runs work on the goroutine of the range loop. It
	// returns false if ctx ends before work starts.
	relay func(ctx context.Context, work func()) bool
}

// run is one call of Run, RunBatch or Messages.
type run struct {
	target
	c     *Consumer
	cfg   *Config
	pool  *conn.Pool
	hooks *superstream.Hooks

	ctx         context.Context // ends when no more messages are to be taken
	stop        context.CancelFunc
	goroutines  sync.WaitGroup
	share       atomic.Int64 // each partition's part of the buffer
	quota       *quota
	filter      *filter
	deadLetters *producer.Producer
	rejoins     rejoins

	mu  sync.Mutex
	err error // the first
}

func (c *Consumer) run(ctx context.Context, to target) error {
	if c.cfg.Concurrency > 1 && (to.batches || to.relay != nil) {
		return invalid("Concurrency works with Run, not with RunBatch or Messages")
	}
	c.mu.Lock()
	running := c.running
	if c.running = true; !running {
		c.workers = nil
	}
	c.mu.Unlock()
	if running {
		return errors.New("the consumer is running already: make another with New")
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running = false
	}()

	r := &run{target: to, c: c, cfg: &c.cfg, pool: access.Pool(c.cluster), hooks: access.Hooks(c.cluster), filter: newFilter(&c.cfg)}
	for _, wrap := range slices.Backward(c.cfg.Middleware) {
		r.handle = wrap(r.handle)
	}
	r.ctx, r.stop = context.WithCancel(ctx)
	defer r.stop()
	r.quota = newQuota(c.cfg.MaxMessages, r.stop)
	if err := r.start(); err != nil && (ctx.Err() == nil || errors.Is(ctx.Err(), context.DeadlineExceeded)) {
		r.fail(err)
	}
	r.goroutines.Wait()
	if r.stop(); r.deadLetters != nil {
		_ = r.deadLetters.Close(r.ctx) // Each dead letter was waited for, or its message is not committed.
	}
	if ctx.Err() != nil && r.cutShort() {
		r.note(fmt.Errorf("the run was stopped before its end: %w", context.Cause(ctx)))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// cutShort reports whether a run that had an end to reach has not reached it.
func (r *run) cutShort() bool {
	workers := r.c.currentWorkers()
	complete := len(workers) > 0 && !slices.ContainsFunc(workers, func(w *worker) bool { return !w.complete })
	return (r.cfg.StopAtEnd || r.quota != nil) && !complete && !r.quota.isSpent()
}

func (r *run) start() error {
	stream, err := topology.Discover(r.ctx, r.c.cluster, r.cfg.Stream)
	if err != nil {
		return err
	}
	names, err := r.cfg.choose(stream.Names())
	if err != nil {
		return err
	}
	if to := r.cfg.OnFailure.DeadLetterStream; to != "" {
		if slices.Contains(names, to) {
			return invalid("OnFailure.DeadLetterStream is a partition of the stream being read: use another")
		}
		if r.deadLetters, err = producer.New(r.ctx, r.c.cluster, producer.Config{Stream: to}); err != nil {
			return fmt.Errorf("open the dead-letter stream: %w", err)
		}
	}
	original, err := r.originalPartitions(stream)
	if err != nil {
		return err
	}
	r.add(names, original, false)
	if !stream.Plain && len(r.cfg.Partitions) == 0 && !r.cfg.StopAtEnd && r.cfg.RefreshInterval >= 0 {
		r.goroutines.Go(r.follow)
	}
	return nil
}

// add starts a worker for each of the partitions that has none. Config.Start is
// for the original ones.
func (r *run) add(names, original []string, late bool) {
	c := r.c
	c.mu.Lock()
	defer c.mu.Unlock()
	had := len(c.workers)
	for _, name := range names {
		if !slices.ContainsFunc(c.workers, func(w *worker) bool { return w.name == name }) {
			c.workers = append(c.workers, newWorker(r, name, slices.Contains(original, name), late))
		}
	}
	r.share.Store(int64(max(r.cfg.BufferBytes/len(c.workers), 1)))
	for _, w := range c.workers[had:] {
		c.updateHeld(w)
		r.goroutines.Go(w.run)
	}
}

func (r *run) follow() {
	for names, err := range topology.Watch(r.ctx, r.c.cluster, r.cfg.Stream, r.cfg.RefreshInterval) {
		if err == nil { // Otherwise the workers meet the same trouble, and deal with it.
			r.add(names, nil, true)
		}
	}
}

// fail stops the run, which returns err unless it has failed already.
func (r *run) fail(err error) {
	r.note(err)
	r.stop()
}

// note is fail without the stopping.
func (r *run) note(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
}

func (c *Consumer) log() *slog.Logger { return access.Pool(c.cluster).Log() }
