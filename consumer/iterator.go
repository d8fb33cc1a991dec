package consumer

import (
	"context"
	"errors"
	"iter"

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
		to := target{
			handle: func(_ context.Context, one []superstream.Delivery) error {
				if left = left || !yield(&one[0], nil); left {
					return errStopped
				}
				return nil
			},
			relay: func(ctx context.Context, work func()) bool {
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
			if <-done; left && err != nil && !errors.Is(err, context.Canceled) {
				c.log().Warn("the run failed after its loop had ended", "stream", c.cfg.Stream, "error", err)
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

// relay handles messages in the range loop. Only middleware can fail there.
func (s *serial) relay(batch []superstream.Delivery) (n int, err error) {
	t := s.t
	run := func(batch []superstream.Delivery, n *int) error {
		err := errStopped // It stays if the loop's body panics.
		t.r.relay(t.intake, func() { err = s.each(batch, n) })
		return err
	}
	if err = run(batch, &n); err == nil || errors.Is(err, errStopped) {
		return n, err
	}
	one := batch[n : n+1 : n+1]
	err = t.settle(one, err, func() error {
		var handled int
		if err := run(one, &handled); err != nil || handled == 1 {
			return err
		}
		return errStopped
	})
	if err != nil {
		return n, err
	}
	t.handled.Store(one[0].Offset)
	return n + 1, nil
}
