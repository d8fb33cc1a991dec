package consumer_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
)

// overlapping runs a handler in each way that has several of a partition's messages unfinished at once.
func overlapping(t *testing.T, test func(e *streamtest.Env, start func(consumer.Config, consumer.Handler) *streamtest.Running)) {
	t.Helper()
	t.Run("Concurrency", func(t *testing.T) {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			test(e, func(cfg consumer.Config, handle consumer.Handler) *streamtest.Running {
				cfg.Concurrency = 4
				return e.Start(cfg, handle)
			})
		})
	})
	t.Run("RunDeferred", func(t *testing.T) {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			test(e, func(cfg consumer.Config, handle consumer.Handler) *streamtest.Running {
				return e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
					return c.RunDeferred(ctx, func(ctx context.Context, d *delivery, done func(error)) error {
						time.AfterFunc(time.Millisecond, func() { done(handle(ctx, d)) })
						return nil
					})
				})
			})
		})
	})
}

func TestAFailureStartsTheDrainTimeoutOfTheHandlersBesideIt(t *testing.T) {
	overlapping(t, func(e *streamtest.Env, start func(consumer.Config, consumer.Handler) *streamtest.Running) {
		e.Declare("s", 0)
		e.Fill("s", 0, 3)
		g := newGate(1)
		r := start(consumer.Config{Stream: "s", Group: "g", DrainTimeout: time.Second}, func(ctx context.Context, d *delivery) error {
			if streamtest.Number(d) == 2 {
				<-g.reached
				return errBad
			}
			return g.handle(ctx, d)
		})
		streamtest.Fails(e.T, r.Wait(), errBad)
		if cause := <-g.cause; !errors.Is(cause, consumer.ErrDrainTimeout) {
			e.T.Errorf("the other handler's context ended with %v", cause)
		}
		e.Read(consumer.Config{Stream: "s", Group: "g"}).Exactly(e.T, 1, 3)
	})
}

// With MatchUnfiltered the broker sends its own entries, which carry no filter value.
func TestAFilteredRunFindsAnEndThatAStoredOffsetFollows(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		p := e.Producer(producer.Config{Stream: "s"})
		for n, value := range []string{"wanted", "other"} {
			msg := streamtest.Numbered(n)
			msg.FilterValue = value
			e.Must(p.SendWait(e.Ctx, msg))
		}
		e.Read(consumer.Config{Stream: "s", Group: "another"})
		var log streamtest.Log
		r := e.Start(consumer.Config{Stream: "s", Filter: []string{"wanted"}, MatchUnfiltered: true, StopAtEnd: true}, log.Handle)
		e.Must(r.Wait())
		wantNumbers(e.T, &log, 0)
	})
}

func TestAStopFinishesARetryThatLaterMessagesHaveOvertaken(t *testing.T) {
	overlapping(t, func(e *streamtest.Env, start func(consumer.Config, consumer.Handler) *streamtest.Running) {
		e.Declare("s", 0)
		e.Fill("s", 0, 5)
		var (
			log streamtest.Log
			up  atomic.Bool
		)
		cfg := consumer.Config{Stream: "s", Group: "g", OnFailure: consumer.FailurePolicy{Backoff: 5 * time.Second}}
		r := start(cfg, func(ctx context.Context, d *delivery) error {
			if streamtest.Number(d) == 1 && !up.Load() {
				return consumer.Outage(errBad)
			}
			return log.Handle(ctx, d)
		})
		log.Await(e.T, 4)
		testutil.Eventually(e.T, "a retry", func() bool { return r.Status()[0].Retries > 0 })
		up.Store(true)
		r.Stop()
		wantNumbers(e.T, e.Read(cfg))
		log.Exactly(e.T, 0, 5)
	})
}
