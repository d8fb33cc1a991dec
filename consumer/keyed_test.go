package consumer_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// uneven makes handlers finish out of turn.
func uneven(handle consumer.Handler) consumer.Handler {
	return func(ctx context.Context, d *delivery) error {
		time.Sleep(rand.N(time.Millisecond))
		return handle(ctx, d)
	}
}

func TestAllHandlersRunAtOnceAndNoMore(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 2000)
	var (
		log     streamtest.Log
		running atomic.Int32
		full    = make(chan struct{})
		fill    = sync.OnceFunc(func() { close(full) })
	)
	r := e.Start(consumer.Config{Stream: "s", Concurrency: 64, StopAtEnd: true}, func(ctx context.Context, d *delivery) error {
		defer running.Add(-1)
		if n := running.Add(1); n > 64 {
			t.Errorf("%d handlers at once", n)
		} else if n == 64 {
			fill()
		}
		<-full
		return uneven(log.Handle)(ctx, d)
	})
	defer fill()
	e.Must(r.Wait())
	log.Exactly(t, 0, 2000)
}

func TestTheCommitAndTheWindowWaitForAnUnfinishedMessage(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	p := e.Producer(producer.Config{Stream: "s", OmitKey: true})
	e.Send(p, 0, 1000)
	e.Must(p.Flush(e.Ctx))
	const window = 4 * 16
	g := newGate(10)
	keyOf := func(d *delivery) string { return strconv.Itoa(streamtest.Number(d) % streamtest.Keys) }
	r := e.Start(consumer.Config{Stream: "s", Group: "g", Concurrency: 4, KeyOf: keyOf}, g.handle)
	g.Await(t, 10+window-1)
	e.Must(r.Commit(e.Ctx))
	wantCommitted(e, 9)
	if g.Len() != 10+window-1 {
		t.Errorf("%d messages were handled past an unfinished one", g.Len()-10)
	}
	g.release()
	g.Await(t, 1000)
	r.Stop()
	g.Exactly(t, 0, 1000)
}

func TestKeysStayInOrderThroughHandOversAndFailures(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	var (
		log    streamtest.Log
		failed sync.Map
	)
	handle := uneven(func(ctx context.Context, d *delivery) error {
		if n := streamtest.Number(d); n%97 == 0 {
			if _, before := failed.LoadOrStore(n, true); !before {
				return errBad
			}
		}
		return log.Handle(ctx, d)
	})
	cfg := consumer.Config{Stream: "s", Group: "g", Concurrency: 64, OnFailure: consumer.FailurePolicy{Retries: 1, Backoff: 5 * time.Millisecond}}
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 5000)
	first, other := e.Start(cfg, handle), e.With(superstream.Config{})
	for range 10 {
		second := other.Start(cfg, handle)
		second.AwaitOwned(1)
		log.Await(t, log.Len()+200)
		second.Stop()
	}
	n := stop()
	log.Await(t, n)
	first.Stop()
	log.Exactly(t, 0, n)
}

func TestAFailureLetsNoLaterMessageOfItsKeyPass(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 2000)
	cfg, f := consumer.Config{Stream: "s", Group: "g", Concurrency: 64}, failing(1)
	r := e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error {
		return c.Run(ctx, func(ctx context.Context, d *delivery) error {
			if streamtest.Number(d) == 4 {
				testutil.Eventually(t, "other keys to get ahead", func() bool { return f.Len() > 500 })
			}
			return f.handle(ctx, d)
		})
	})
	streamtest.Fails(t, r.Wait(), errBad, "offset 4")
	for _, n := range f.Numbers() {
		if n%streamtest.Keys == 4 {
			t.Errorf("message %d overtook its key's failed one", n)
		}
	}
	e.Read(cfg).Exactly(t, 4, 2000)
}
