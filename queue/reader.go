package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
)

// A Reader consumes one or many queues over one connection. Its handlers run one
// at a time, and see each queue's messages in order; for parallel work, use
// several readers or [AckManual]. Its methods are safe for concurrent use.
type Reader struct {
	cfg     ReaderConfig
	current atomic.Pointer[run]

	handled, duplicates, deadLettered, requeued, dropped atomic.Int64
}

// ReaderStats are a reader's counts of deliveries, by what became of them.
type ReaderStats struct {
	Handled      int64
	Duplicates   int64
	DeadLettered int64
	Requeued     int64
	Dropped      int64
}

// NewReader checks the configuration. It does not connect.
func NewReader(cfg ReaderConfig) (*Reader, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return &Reader{cfg: cfg.withDefaults()}, nil
}

// Stats returns the counts so far.
func (r *Reader) Stats() ReaderStats {
	return ReaderStats{r.handled.Load(), r.duplicates.Load(), r.deadLettered.Load(), r.requeued.Load(), r.dropped.Load()}
}

// Run connects, subscribes and handles messages until ctx ends or something
// fails. The handler may be nil if every source has its own.
//
// When ctx ends, the running handler and any manual acknowledgements get the
// drain timeout; then what was handled is acknowledged, the rest goes back to
// its queue, and Run returns nil.
//
// A failure to start is returned at once. After that, lost connections and
// consumers are recovered. If a queue cannot be had again, for example because
// it was deleted, the others go on and [ConnectionHooks.Retrying] says why; Run
// returns that error when it ends, or once no queue is left and the refusal has
// lasted a few seconds.
func (r *Reader) Run(ctx context.Context, handler Handler) error {
	run, err := r.newRun(handler)
	if err != nil {
		return err
	}
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	intake, stop := context.WithCancel(ctx)
	defer stop()
	run.work, run.stop = context.WithValue(work, insideKey{}, run), stop
	if !r.current.CompareAndSwap(nil, run) {
		return errors.New("queue: the reader is already running")
	}
	defer r.current.Store(nil)

	var workers sync.WaitGroup
	if err := run.subscribeAll(intake); err == nil {
		for _, s := range run.sources {
			workers.Go(func() { s.serve(intake) })
		}
		workers.Go(func() { run.keepTime(intake) })
	} else if ctx.Err() == nil {
		run.fail(err)
	}
	<-intake.Done()
	drain := time.AfterFunc(r.cfg.DrainTimeout, stopWork)
	defer drain.Stop()
	workers.Wait()
	return run.finish(context.WithoutCancel(ctx))
}

// insideKey marks the contexts that handlers and checkpoints get.
type insideKey struct{}

// Checkpoint takes a checkpoint now, under [AckAtCheckpoint]: it waits for the
// running handler, calls [ReaderConfig.Checkpoint], and acknowledges everything
// handled so far. A handler may call it with its own context; it then returns at
// once, and the checkpoint follows that handler and covers its message.
func (r *Reader) Checkpoint(ctx context.Context) error {
	run := r.current.Load()
	switch {
	case r.cfg.Ack != AckAtCheckpoint:
		return errors.New("queue: Checkpoint needs the Ack mode checkpoint")
	case run == nil:
		return errors.New("queue: the reader is not running")
	case ctx.Value(insideKey{}) == run:
		run.checkpointDue.Store(true)
		return nil
	}
	if !amqpconn.Take(ctx, run.gate) {
		return context.Cause(ctx)
	}
	defer run.leaveGate()
	return run.checkpoint(context.WithValue(ctx, insideKey{}, run))
}

// A run is the state of one call to Run.
type run struct {
	*Reader
	dialer  *redialer
	sources []*source
	work    context.Context // the handlers' context, which outlasts intake by the drain timeout
	stop    func()          // ends intake

	// gate is held around each handler and each checkpoint, and guards unsaved
	// and spoiled.
	gate          chan struct{}
	unsaved       int  // messages handled since the last checkpoint
	spoiled       bool // what they did must not be saved
	checkpointDue atomic.Bool

	mu  sync.Mutex // guards err, and each source's failure
	err error
}

func (r *Reader) newRun(handler Handler) (*run, error) {
	l, err := newRedialer(r.cfg.Connection, "reader")
	if err != nil {
		return nil, err
	}
	run := &run{Reader: r, dialer: l, gate: make(chan struct{}, 1)}
	for _, cfg := range r.cfg.Sources {
		if cfg.Handler == nil {
			cfg.Handler = handler
		}
		if cfg.Handler == nil {
			return nil, errs.Invalid("queue: source %q has no Handler, and Run was given none", cfg.Queue)
		}
		for _, wrap := range slices.Backward(r.cfg.Middleware) {
			cfg.Handler = wrap(cfg.Handler)
		}
		run.sources = append(run.sources, &source{Source: cfg, run: run})
	}
	return run, nil
}

func (r *run) subscribeAll(ctx context.Context) error {
	for _, s := range r.sources {
		if err := s.subscribe(ctx); err != nil {
			return err
		}
	}
	return nil
}

// fail ends the run. The first error is kept, except that any other outranks
// ErrIdle.
func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil || errors.Is(r.err, ErrIdle) {
		r.err = err
	}
	r.stop()
}

// setFailure records why a source cannot subscribe, or nil when it can, and
// ends the run when that is final and no other can.
func (r *run) setFailure(s *source, err error, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.failure = err
	if final && !slices.ContainsFunc(r.sources, func(s *source) bool { return s.failure == nil }) {
		r.stop()
	}
}

func (r *run) leaveGate() { <-r.gate }

// checkpoint needs the gate.
func (r *run) checkpoint(ctx context.Context) error {
	r.checkpointDue.Store(false)
	if r.spoiled {
		return errors.New("queue: the reader has stopped")
	}
	if r.unsaved > 0 {
		if err := errs.Guard(func() error { return r.cfg.Checkpoint(ctx) }); err != nil {
			r.spoiled, err = true, fmt.Errorf("queue: checkpoint: %w", err)
			r.fail(err)
			return err
		}
	}
	r.unsaved = 0
	for _, s := range r.sources {
		if sub := s.current.Load(); sub != nil {
			sub.ledger.commit()
		}
	}
	return nil
}

// keepTime takes the periodic checkpoints and watches for idleness.
func (r *run) keepTime(intake context.Context) {
	var checkpoints, idleChecks <-chan time.Time
	if r.cfg.Ack == AckAtCheckpoint {
		checkpoints = time.Tick(r.cfg.CheckpointInterval)
	}
	if r.cfg.IdleTimeout > 0 {
		idleChecks = time.Tick(max(r.cfg.IdleTimeout/10, time.Millisecond))
	}
	idleSince, progress := time.Now(), r.progress()
	for {
		select {
		case <-intake.Done():
			return
		case <-checkpoints:
			if amqpconn.Take(intake, r.gate) {
				started := time.Now()
				_ = r.checkpoint(r.work) // A failure ends the run.
				r.leaveGate()
				idleSince = idleSince.Add(time.Since(started))
			}
		case <-idleChecks:
			if now := r.progress(); now != progress || r.busy() {
				idleSince, progress = time.Now(), now
			} else if time.Since(idleSince) >= r.cfg.IdleTimeout {
				r.fail(ErrIdle)
			}
		}
	}
}

// progress leaves out requeued messages, which would keep a reader from ever
// being idle.
func (r *run) progress() int64 {
	return r.handled.Load() + r.duplicates.Load() + r.deadLettered.Load() + r.dropped.Load()
}

func (r *run) busy() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.gate) > 0 || slices.ContainsFunc(r.sources, func(s *source) bool {
		if sub := s.current.Load(); sub != nil {
			return sub.ledger.tally()[open] > 0
		}
		return s.failure == nil // It is reconnecting.
	})
}

// finish runs once the sources have stopped, with their channels still open.
func (r *run) finish(ctx context.Context) error {
	r.gate <- struct{}{}
	if r.cfg.Ack == AckAtCheckpoint && !r.spoiled {
		_ = r.checkpoint(r.work) // A failure is in r.err.
	}
	if r.cfg.Deduplicate != "" {
		r.cfg.Window.forgetLast(r.unsaved) // Those messages will come again.
	}
	r.spoiled = true
	r.leaveGate()

	var closing sync.WaitGroup
	for _, s := range r.sources {
		if sub := s.current.Load(); sub != nil {
			closing.Go(func() {
				select {
				case <-sub.ledger.whenDrained():
				case <-sub.ctx.Done():
				}
				sub.close(ctx)
			})
		}
	}
	closing.Wait()
	r.dialer.close(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	var failures error
	for _, s := range r.sources {
		failures = errors.Join(failures, s.failure)
	}
	switch {
	case failures == nil:
		return r.err
	case errors.Is(r.err, ErrIdle):
		return failures
	}
	return errors.Join(r.err, failures)
}
