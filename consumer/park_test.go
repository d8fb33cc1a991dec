package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

func TestUnparkSkipsOrDeadLettersOneMessage(t *testing.T) {
	eachWay(t, func(e *streamtest.Env, start func(consumer.Config, *streamtest.Log, func(*delivery) error) *streamtest.Running) {
		e.Declare("s", 0)
		e.Declare("dead", 0)
		e.Fill("s", 0, 8)
		var log streamtest.Log
		cfg := consumer.Config{Stream: "s", Group: "g", OnFailure: consumer.FailurePolicy{Then: consumer.Park, DeadLetterStream: "dead"}}
		r := start(cfg, &log, func(d *delivery) error {
			if n := streamtest.Number(d); n == 2 || n == 5 {
				return errBad
			}
			return nil
		})
		for _, action := range []consumer.Action{consumer.Skip, consumer.DeadLetter} {
			time.Sleep(10 * time.Second) // virtual time
			parked, ok := errors.AsType[*consumer.HandlerError](r.Status()[0].Err)
			if !ok || !r.Status()[0].Parked {
				e.T.Fatalf("nothing is parked: %+v", r.Status())
			}
			testutil.Fails(e.T, r.Unpark("s", 7, action), nil, "no message is parked")
			testutil.Fails(e.T, r.Unpark("s", parked.Offset, consumer.Stop), superstream.ErrConfig, "Resume")
			testutil.Fails(e.T, r.Unpark("other", parked.Offset, action), consumer.ErrOwnershipLost)
			e.Must(r.Unpark("s", parked.Offset, action))
		}
		time.Sleep(10 * time.Second)
		r.Stop()
		testutil.Equal(e.T, sorted(&log), 0, 1, 3, 4, 6, 7)
		if dead := e.Stored("dead").Numbers(); len(dead) != 1 || dead[0] != 2 && dead[0] != 5 {
			e.T.Errorf("the dead letters are %v", dead)
		}
		wantNumbers(e.T, e.Read(cfg))
	})
}

func TestUnparkOfABatchThatThenSucceedsSkipsNoLaterMessage(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 8)
		var (
			log    streamtest.Log
			mended atomic.Bool
		)
		r := e.Go(consumer.Config{Stream: "s", OnFailure: consumer.FailurePolicy{Then: consumer.Park}}, func(ctx context.Context, c *consumer.Consumer) error {
			return c.RunSink(ctx, consumer.Batching{Messages: 4}, func(ctx context.Context, batch []delivery) error {
				if !mended.Load() || holds(batch, func(n int) bool { return n == 6 }) {
					return errBad
				}
				for i := range batch {
					_ = log.Handle(ctx, &batch[i])
				}
				return nil
			})
		})
		time.Sleep(10 * time.Second) // virtual time
		mended.Store(true)
		e.Must(r.Unpark("s", 0, consumer.Skip))
		time.Sleep(10 * time.Second)
		if !r.Status()[0].Parked || slices.Contains(log.Numbers(), 7) {
			e.T.Errorf("it has handled %v, and stands at %+v", log.Numbers(), r.Status())
		}
	})
}
