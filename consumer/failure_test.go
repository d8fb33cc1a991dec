package consumer_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// faulty is a handler that fails at message 4, for as many times as it is told.
type faulty struct {
	streamtest.Log
	failures atomic.Int32
}

func failing(times int32) *faulty {
	f := new(faulty)
	f.failures.Store(times)
	return f
}

func (f *faulty) handle(ctx context.Context, d *delivery) error {
	if streamtest.Number(d) == 4 && f.failures.Add(-1) >= 0 {
		return errBad
	}
	return f.Handle(ctx, d)
}

func tenMessages(t *testing.T, policy consumer.FailurePolicy) (*streamtest.Env, consumer.Config) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	policy.Backoff = time.Millisecond
	return e, consumer.Config{Stream: "s", Group: "g", StopAtEnd: true, OnFailure: policy}
}

func TestAFailureStopsBeforeItsMessage(t *testing.T) {
	for name, fail := range map[string]func() error{
		"bad invoice": func() error { return errBad },
		"panic: boom": func() error { panic("boom") },
		"Goexit":      func() error { runtime.Goexit(); return nil },
	} {
		for _, concurrency := range []int{1, 4} {
			t.Run(name, func(t *testing.T) {
				e, cfg := tenMessages(t, consumer.FailurePolicy{})
				cfg.Concurrency, cfg.KeyOf = concurrency, func(*delivery) string { return "one key" }
				err := e.Consumer(cfg).Run(e.Ctx, func(_ context.Context, d *delivery) error {
					if streamtest.Number(d) == 4 {
						return fail()
					}
					return nil
				})
				streamtest.Fails(t, err, nil, name)
				if h, ok := errors.AsType[*consumer.HandlerError](err); name != "Goexit" && (!ok || h.Offset != 4 || h.Partition != "s") {
					t.Errorf("got %#v", err)
				}
				e.Read(cfg).Exactly(t, 4, 10)
			})
		}
	}
}

func TestRetries(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Retries: 2})
	f := failing(5)
	err := e.Consumer(cfg).Run(e.Ctx, f.handle)
	if h, ok := errors.AsType[*consumer.HandlerError](err); !ok || h.Attempts != 3 {
		t.Fatalf("got %v", err)
	}
	e.Must(e.Consumer(cfg).Run(e.Ctx, f.handle))
	f.Exactly(t, 0, 10)
}

func TestStoppingCutsRetriesShort(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Retries: -1})
	f := failing(1 << 20)
	r := e.Start(cfg, f.handle)
	testutil.Eventually(t, "retries", func() bool { return f.failures.Load() < 1<<20-3 })
	r.Cancel()
	streamtest.Fails(t, r.Wait(), context.Canceled, "before its end")
	e.Read(cfg).Exactly(t, 4, 10)
}

func TestParkHoldsOnePartitionUntilResume(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	e.Fill("s-0", 0, 10)
	cfg, f := consumer.Config{Stream: "s", OnFailure: consumer.FailurePolicy{Then: consumer.Park}}, failing(1)
	r := e.Start(cfg, f.handle)
	testutil.Eventually(t, "parking", func() bool { return r.Status()[0].Parked })
	streamtest.Fails(t, r.Status()[0].Err, errBad, "offset 4")
	e.Fill("s-1", 10, 20)
	f.Await(t, 14)
	e.Must(r.Resume("s-0"))
	f.Await(t, 20)
	r.Stop()
	f.Exactly(t, 0, 20)

	cfg.StopAtEnd, f = true, failing(1)
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, f.handle), errBad)
	if f.Len() != 14 {
		t.Errorf("handled %v", f.Numbers())
	}
}

func TestSkipDropsOnlyTheMessageAtFault(t *testing.T) {
	var skipped atomic.Int64
	e, cfg := tenMessages(t, consumer.FailurePolicy{Then: consumer.Skip, Report: func(_ context.Context, h *consumer.HandlerError) { skipped.Add(h.Offset) }})
	var log streamtest.Log
	e.Must(e.Consumer(cfg).RunBatch(e.Ctx, func(ctx context.Context, batch []delivery) error {
		if batch[0].Offset <= 4 && 4 <= batch[len(batch)-1].Offset {
			return errBad
		}
		for i := range batch {
			_ = log.Handle(ctx, &batch[i])
		}
		return nil
	}))
	wantNumbers(t, &log, 0, 1, 2, 3, 5, 6, 7, 8, 9)
	wantCommitted(e, 9)
	if skipped.Load() != 4 {
		t.Errorf("the reported offsets add up to %d", skipped.Load())
	}
}

func TestAMessageThatDoesNotDecodeIsDeadLettered(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"})
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, ignore), superstream.ErrNotFound, "dead-letter")
	e.Declare("dead", 2)
	p := e.Producer(producer.Config{Stream: "s"})
	e.Must(p.SendWait(e.Ctx, superstream.Message{Key: "k", Body: []byte("{oops"), Properties: &superstream.Properties{Headers: map[string]any{"a": "b"}}}))
	e.Must(producer.NewTyped(p, codec.JSON[int]()).SendWait(e.Ctx, "k", 55))

	var sum int
	e.Must(e.Consumer(cfg).Run(e.Ctx, consumer.Decode(codec.JSON[int](), func(_ context.Context, n int, _ *delivery) error { sum += n; return nil })))
	dead := e.Stored("dead").All()
	if sum != 100 || len(dead) != 1 {
		t.Fatalf("sum %d, and %d dead letters", sum, len(dead))
	}
	m, err := dead[0].Message()
	e.Must(err)
	if h := m.Properties.Headers; m.Key != "k" || string(m.Body) != "{oops" || h["a"] != "b" || h["x-failed-offset"] != int64(10) ||
		h["x-failed-partition"] != "s" || h["x-failed-group"] != "g" || h["x-failed-reason"] == "" {
		t.Errorf("the dead letter is %+v with %v", m, h)
	}
}

func TestMiddlewareWrapsEveryCall(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{Retries: 1})
	var trail strings.Builder
	for _, name := range []string{"a", "b"} {
		cfg.Middleware = append(cfg.Middleware, func(next consumer.BatchHandler) consumer.BatchHandler {
			return func(ctx context.Context, batch []delivery) error {
				if batch[0].Offset == 4 {
					trail.WriteString(name)
				}
				return next(ctx, batch)
			}
		})
	}
	e.Must(e.Consumer(cfg).Run(e.Ctx, failing(1).handle))
	if trail.String() != "abab" {
		t.Errorf("the calls were %q", &trail)
	}
}

func TestAParkedPartitionLeavesMaxMessagesToTheOthers(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	e.Fill("s-0", 0, 100)
	f := failing(1)
	r := e.Start(consumer.Config{Stream: "s", MaxMessages: 50, OnFailure: consumer.FailurePolicy{Then: consumer.Park}}, f.handle)
	testutil.Eventually(t, "parking", func() bool { return r.Status()[0].Parked })
	e.Fill("s-1", 100, 200)
	e.Must(r.Wait())
	if f.Len() != 50 {
		t.Errorf("handled %d", f.Len())
	}
}

func TestADeadLetterThatIsTooLargePointsToItsMessage(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Declare("dead", 0)
	e.Must(e.Producer(producer.Config{Stream: "s"}).SendWait(e.Ctx, superstream.Message{Body: make([]byte, 1<<20-64)}))
	cfg := consumer.Config{Stream: "s", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}}
	e.Must(e.Consumer(cfg).Run(e.Ctx, func(context.Context, *delivery) error { return errBad }))
	p, err := e.Stored("dead").All()[0].Properties()
	e.Must(err)
	if p.Headers["x-failed-offset"] != int64(0) || p.Headers["x-failed-omitted"] == nil {
		t.Errorf("the headers are %v", p.Headers)
	}
}

func TestACallbacksErrorOrPanicStopsTheRun(t *testing.T) {
	e, cfg := tenMessages(t, consumer.FailurePolicy{})
	var log streamtest.Log
	cfg.OnAssigned = func(context.Context, superstream.PartitionEvent) error { return errBad }
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, log.Handle), errBad, `"s"`)
	log.Exactly(t, 0, 0)
	cfg.OnAssigned, cfg.CommitInterval, cfg.OnRevoked = nil, -1, func(context.Context, superstream.PartitionEvent) { panic("boom") }
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, ignore), nil, "panic: boom")
	wantCommitted(e, -1)
}
