package streamtest

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
)

// Running is a consumer that runs in the background.
type Running struct {
	*consumer.Consumer
	// Cancel ends the run's context, and does not wait.
	Cancel context.CancelFunc

	e    *Env
	done chan struct{}
	err  error
}

// Start runs a consumer, and returns once it has reached every partition.
func (e *Env) Start(cfg consumer.Config, handle consumer.Handler) *Running {
	e.T.Helper()
	r := e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, handle) })
	r.AwaitConnected()
	return r
}

// Go has run run a consumer, and does not wait.
func (e *Env) Go(cfg consumer.Config, run func(context.Context, *consumer.Consumer) error) *Running {
	e.T.Helper()
	ctx, cancel := context.WithCancel(e.Ctx)
	r := &Running{Consumer: e.Consumer(cfg), Cancel: cancel, e: e, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = run(ctx, r.Consumer)
	}()
	e.T.Cleanup(func() { cancel(); <-r.done })
	return r
}

// AwaitConnected waits until every partition is reached, or the run has ended.
func (r *Running) AwaitConnected() {
	r.e.T.Helper()
	testutil.Eventually(r.e.T, "the consumer to connect", func() bool {
		status := r.Status()
		for _, s := range status {
			if !s.Connected {
				return r.Ended()
			}
		}
		return len(status) > 0 || r.Ended()
	})
}

// Ended reports whether the run has returned.
func (r *Running) Ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Wait returns the run's error.
func (r *Running) Wait() error {
	r.e.T.Helper()
	select {
	case <-r.done:
	case <-time.After(testutil.Patience):
		r.e.T.Fatalf("the run has not returned after %v: %+v", testutil.Patience, r.Status())
	}
	return r.err
}

// Stop ends the run, which must return nil.
func (r *Running) Stop() {
	r.e.T.Helper()
	r.Cancel()
	r.e.Must(r.Wait())
}

// Owned counts the partitions that the consumer owns.
func (r *Running) Owned() (n int) {
	for _, s := range r.Status() {
		if s.Owned {
			n++
		}
	}
	return n
}

// AwaitOwned waits until the consumer owns exactly n partitions.
func (r *Running) AwaitOwned(n int) {
	r.e.T.Helper()
	testutil.Eventually(r.e.T, fmt.Sprintf("the consumer to own %d partitions", n), func() bool {
		if r.Ended() {
			r.e.T.Fatalf("the run has ended: %v", r.err)
		}
		return r.Owned() == n
	})
}
