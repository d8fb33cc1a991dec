package consumer

import (
	"context"
	"errors"
	"iter"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/superstream"
)

// Messages is Run as a range loop, which gets all partitions' messages on its
// own goroutine. A message counts as handled when the loop asks for the next,
// so the one that it breaks at is not committed. If the run fails, the last
// pair is a nil delivery and the error. Leaving the loop ends the run, and
// waits for its commit; an error in that commit can only be logged.
func (c *Consumer) Messages(ctx context.Context) iter.Seq2[*superstream.Delivery, error] {
	return func(yield func(*superstream.Delivery, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var (
			jobs, done = make(chan func()), make(chan struct{})
			left       bool
			err        error
		)
		to := dispatch.Handler{
			Each: func(_ context.Context, d *superstream.Delivery) error {
				left = left || !yield(d, nil)
				if left {
					return dispatch.ErrStopped
				}
				return nil
			},
			Relay: func(ctx context.Context, work func()) bool {
				finished := make(chan struct{})
				select {
				case jobs <- func() { defer close(finished); work() }:
					<-finished
					return true
				case <-ctx.Done():
					return false
				}
			},
		}
		go func() {
			defer close(done)
			err = c.run(ctx, to)
		}()
		defer func() { // Also when the loop's body panics.
			cancel()
			<-done
			if left && err != nil && !errors.Is(err, context.Canceled) {
				access.Pool(c.cluster).Log().Warn("the run failed after its loop had ended", "stream", c.cfg.Stream, "error", err)
			}
		}()
		for !left {
			select {
			case job := <-jobs:
				job()
			case <-done:
				if err != nil {
					yield(nil, err)
				}
				return
			}
		}
	}
}
