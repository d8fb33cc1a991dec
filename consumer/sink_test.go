package consumer_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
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

// These run on the fake cluster, in virtual time. A Wait of an hour is past the
// tests' patience, so a sink that waits it out fails them.

// table is a sink's destination. A write that refuse turns down leaves nothing.
type table struct {
	streamtest.Log
	refuse  func(context.Context, []delivery) error
	calls   atomic.Int64
	batches testutil.List[[]delivery]
}

func (tb *table) write(ctx context.Context, batch []delivery) error {
	tb.calls.Add(1)
	if tb.refuse != nil {
		if err := tb.refuse(ctx, batch); err != nil {
			return err
		}
	}
	tb.batches.Add(batch)
	for i := range batch {
		_ = tb.Handle(ctx, &batch[i])
	}
	return nil
}

func (tb *table) start(e *streamtest.Env, cfg consumer.Config, batching consumer.Batching) *streamtest.Running {
	r := e.Go(cfg, func(ctx context.Context, c *consumer.Consumer) error { return c.RunSink(ctx, batching, tb.write) })
	r.AwaitConnected()
	return r
}

func (tb *table) sizes() (sizes []int) {
	for _, batch := range tb.batches.All() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

func holds(batch []delivery, match func(n int) bool) bool {
	return slices.ContainsFunc(batch, func(d delivery) bool { return match(streamtest.Number(&d)) })
}

// refusing turns down each batch that has a message of which bad is true.
func refusing(bad func(n int) bool) func(context.Context, []delivery) error {
	return func(_ context.Context, batch []delivery) error {
		if holds(batch, bad) {
			return errBad
		}
		return nil
	}
}

func totalLag(e *streamtest.Env) (lag int64) {
	for _, l := range e.Lag("s", "g") {
		lag += l.Lag
	}
	return lag
}

// awaitHeld waits until each of n partitions has given the sink something.
func awaitHeld(e *streamtest.Env, r *streamtest.Running, n int) {
	testutil.Eventually(e.T, "messages to be held", func() bool {
		return len(slices.DeleteFunc(r.Status(), func(s consumer.PartitionStatus) bool { return s.BufferedBytes == 0 })) == n
	})
	time.Sleep(100 * time.Millisecond) // The rest arrive.
}

func TestASinkWritesByCountAndThenByTime(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		var tb table
		var wrapped atomic.Int64
		count := func(next consumer.BatchHandler) consumer.BatchHandler {
			return func(ctx context.Context, batch []delivery) error { wrapped.Add(1); return next(ctx, batch) }
		}
		cfg := consumer.Config{Stream: "s", Group: "g", ReuseBuffers: true, Middleware: []consumer.Middleware{count}}
		r := tb.start(e, cfg, consumer.Batching{Messages: 400, Wait: 20 * time.Second})
		r.AwaitOwned(3)
		began := time.Now()
		e.Fill("s", 0, 1000)
		tb.Await(e.T, 800)
		early := time.Since(began)
		tb.Await(e.T, 1000)
		if late := time.Since(began); early > time.Second || late < 20*time.Second || late > 21*time.Second {
			t.Errorf("the full batches came after %v, and the rest after %v", early, late)
		}
		r.Stop()
		testutil.Equal(e.T, tb.sizes(), 400, 400, 200)
		tb.Exactly(e.T, 0, 1000)
		testutil.Equal(e.T, []int64{wrapped.Load(), totalLag(e)}, 3, 0)
	})
}

func TestASinksBatchKeepsToItsBytes(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		p := e.Producer(producer.Config{Stream: "s"})
		for _, size := range []int{400, 400, 400, 5000, 400, 900} {
			e.Must(p.Send(e.Ctx, superstream.Message{Body: make([]byte, size)}))
		}
		var tb table
		r := tb.start(e, consumer.Config{Stream: "s"}, consumer.Batching{Bytes: 1000, Wait: time.Hour})
		tb.batches.Wait(e.T, 4)
		r.Stop()
		testutil.Equal(e.T, tb.sizes(), 2, 1, 1, 1, 1)
	})
}

func TestASinkCommitsOnlyWhatIsWritten(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Fill("s", 0, 300)
		open := make(chan struct{})
		tb := table{refuse: func(context.Context, []delivery) error { <-open; return nil }}
		r := tb.start(e, consumer.Config{Stream: "s", Group: "g"}, consumer.Batching{Messages: 300, Wait: time.Hour})
		testutil.Eventually(e.T, "the write", func() bool { return tb.calls.Load() == 1 })
		e.Must(r.Commit(e.Ctx))
		before := totalLag(e)
		close(open)
		testutil.Eventually(e.T, "the commits", func() bool { return totalLag(e) == 0 })
		r.Stop()
		testutil.Equal(e.T, []int64{before, tb.calls.Load()}, 300, 1)
	})
}

func TestASinkWritesWhatItHoldsAtAHandOverAndAStop(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 4)
		var tb table
		cfg, batching := consumer.Config{Stream: "s", Group: "g"}, consumer.Batching{Wait: time.Hour}
		a := tb.start(e, cfg, batching)
		e.Fill("s", 0, 200)
		awaitHeld(e, a, 4)
		began := time.Now()
		b := tb.start(e.With(superstream.Config{}), cfg, batching)
		b.AwaitOwned(2)
		tb.Exactly(e.T, 0, 200)
		e.Fill("s", 200, 400)
		awaitHeld(e, a, 2)
		awaitHeld(e, b, 2)
		b.Stop()
		a.Stop()
		tb.Exactly(e.T, 0, 400)
		if took, lag := time.Since(began), totalLag(e); took > 10*time.Second || lag != 0 {
			t.Errorf("it took %v, and left a lag of %d", took, lag)
		}
	})
}

func TestASinkDoesNotWaitForABatchThatCannotFill(t *testing.T) {
	const budget = 256 << 10
	for name, c := range map[string]struct {
		padding int
		sending producer.Config
	}{
		"the window is full": {},
		"the buffer is full": {padding: 2000},
		"it is compressed":   {padding: 2000, sending: producer.Config{Compression: producer.Gzip, SubEntrySize: 10}},
	} {
		t.Run(name, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) {
				e.Declare("s", 2)
				c.sending.Stream = "s"
				p := e.Producer(c.sending)
				for n := range 4000 {
					msg := streamtest.Numbered(n)
					msg.Properties = &superstream.Properties{Headers: map[string]any{"padding": make([]byte, c.padding)}}
					e.Must(p.Send(e.Ctx, msg))
					if n%20 == 19 {
						e.Must(p.Flush(e.Ctx))
					}
				}
				var tb table
				r := tb.start(e, consumer.Config{Stream: "s", BufferBytes: budget}, consumer.Batching{Messages: 1 << 20, Bytes: 1 << 30, Wait: time.Hour})
				tb.Await(e.T, 3000)
				r.Stop()
				for _, batch := range tb.batches.All() {
					if size := len(batch) * len(batch[0].Raw); size > budget*3/2 || len(batch) > 1000 {
						t.Errorf("a batch has %d messages and %d bytes", len(batch), size)
					}
				}
				if calls := tb.calls.Load(); calls > 400 {
					t.Errorf("%d calls", calls)
				}
			})
		})
	}
}

func TestASinkDoesNotWaitAtTheRunsEnd(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Fill("s", 0, 500)
		var tb table
		batching := consumer.Batching{Messages: 100, Wait: time.Hour}
		e.Must(tb.start(e, consumer.Config{Stream: "s", Group: "g", MaxMessages: 250}, batching).Wait())
		testutil.Equal(e.T, []int{tb.Len()}, 250)
		e.Must(tb.start(e, consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, batching).Wait())
		tb.Exactly(e.T, 0, 500)
	})
}

func TestASinkOutlastsAnOutageAndDeadLettersOneRowOf5000(t *testing.T) {
	for _, bad := range []int{0, 1, 1234, 4999} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			var retries atomic.Int64
			e = e.With(superstream.Config{Hooks: superstream.Hooks{Retrying: func(superstream.RetryEvent) { retries.Add(1) }}})
			e.Declare("s", 3)
			e.Declare("failed", 0)
			e.Fill("s", 0, 5000)
			down, check := errors.New("the database is down"), refusing(func(n int) bool { return n == bad })
			back := sync.OnceValue(func() time.Time { return time.Now().Add(30 * time.Second) })
			tb := table{refuse: func(ctx context.Context, batch []delivery) error {
				if time.Now().Before(back()) {
					return consumer.Outage(down)
				}
				return consumer.BadMessage(check(ctx, batch))
			}}
			policy := consumer.FailurePolicy{Retries: 5, Then: consumer.DeadLetter, DeadLetterStream: "failed"}
			r := tb.start(e, consumer.Config{Stream: "s", Group: "g", OnFailure: policy}, consumer.Batching{Messages: 5000, Wait: time.Hour})
			testutil.Eventually(e.T, "every partition to show the outage", func() bool {
				return !slices.ContainsFunc(r.Status(), func(s consumer.PartitionStatus) bool { return !errors.Is(s.Err, down) || s.Retries < 8 })
			})
			tb.Await(e.T, 4999)
			r.Stop()
			testutil.Equal(e.T, e.Stored("failed").Numbers(), bad)
			extra := tb.calls.Load() - 1
			if tb.Len() != 4999 || slices.Contains(tb.Numbers(), bad) || extra >= 30 || retries.Load() < 24 || totalLag(e) != 0 {
				t.Errorf("%d rows, %d extra calls, %d retries, and a lag of %d", tb.Len(), extra, retries.Load(), totalLag(e))
			}
			t.Logf("row %d was bad: %d extra calls", bad, extra)
		})
	}
}

func TestASinkSkipsManyBadRowsInFewCalls(t *testing.T) {
	for every, most := range map[int]int64{1: 530, 2: 800, 50: 120} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			e.Fill("s", 0, 500)
			bad := func(n int) bool { return n%every == 0 }
			tb := table{refuse: refusing(bad)}
			cfg := consumer.Config{Stream: "s", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.Skip}}
			e.Must(tb.start(e, cfg, consumer.Batching{Wait: time.Hour}).Wait())
			testutil.Equal(e.T, tb.Numbers(), slices.DeleteFunc(e.Stored("s").Numbers(), bad)...)
			if calls := tb.calls.Load(); calls > most {
				t.Errorf("%d calls with one bad row in %d", calls, every)
			}
		})
	}
}

func TestASinksFailureStopsTheRunAndCommitsNothing(t *testing.T) {
	for mention, refuse := range map[string]func(context.Context, []delivery) error{
		"bad invoice": refusing(func(int) bool { return true }),
		"panic":       func(context.Context, []delivery) error { panic("oh") },
		"Goexit":      func(context.Context, []delivery) error { runtime.Goexit(); return nil },
	} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 3)
			e.Fill("s", 0, 300)
			tb := table{refuse: refuse}
			testutil.Fails(e.T, tb.start(e, consumer.Config{Stream: "s", Group: "g"}, consumer.Batching{Messages: 50}).Wait(), nil, mention)
			testutil.Equal(e.T, []int64{totalLag(e)}, 300)
		})
	}
}

func TestASinkParksOnlyThePartitionAtFault(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Fill("s", 0, 300)
		var mended atomic.Bool
		tb := table{refuse: refusing(func(n int) bool { return n == 7 && !mended.Load() })}
		r := tb.start(e, consumer.Config{Stream: "s", OnFailure: consumer.FailurePolicy{Then: consumer.Park}}, consumer.Batching{})
		testutil.Eventually(e.T, "one partition to be parked and two written", func() bool {
			parked := slices.DeleteFunc(r.Status(), func(s consumer.PartitionStatus) bool { return !s.Parked })
			return len(parked) == 1 && errors.Is(parked[0].Err, errBad) && len(tb.sizes()) == 2
		})
		mended.Store(true)
		e.Must(r.Resume())
		tb.Await(e.T, 300)
		r.Stop()
		tb.Exactly(e.T, 0, 300)
	})
}

func TestAStopCutsASinksRetriesShort(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Fill("s", 0, 300)
		tb := table{refuse: func(context.Context, []delivery) error { return consumer.Outage(errBad) }}
		r := tb.start(e, consumer.Config{Stream: "s", Group: "g"}, consumer.Batching{})
		testutil.Eventually(e.T, "long pauses", func() bool { return tb.calls.Load() > 8 })
		began := time.Now()
		r.Stop()
		if took, lag := time.Since(began), totalLag(e); took > 2*time.Second || lag != 300 {
			t.Errorf("it took %v, and left a lag of %d", took, lag)
		}
	})
}

// termStore numbers each partition's terms, and goes back once for the partition in lose.
type termStore struct {
	mu      sync.Mutex
	terms   map[string]int
	offsets map[string]int64
	lose    string
}

type termKey struct{}

func (s *termStore) Claim(ctx context.Context, _, partition string) (context.Context, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms[partition]++
	for range 2000 { // So many draw out the end of the term's context, during which nothing may be written either.
		context.AfterFunc(ctx, func() {})
	}
	return context.WithValue(ctx, termKey{}, s.terms[partition]), nil
}

func (s *termStore) Load(_ context.Context, _, partition string) (int64, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lose == partition {
		s.lose = ""
		return -2, true, nil // The store has gone back, which loses the term.
	}
	offset, ok := s.offsets[partition]
	return offset, ok, nil
}

func (s *termStore) Save(_ context.Context, _, partition string, offset int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets[partition] = offset
	return nil
}

func TestASinkWritesNothingOfALostTerm(t *testing.T) {
	for _, when := range []string{"held", "being written", "refused by the write"} {
		t.Run(when, func(t *testing.T) {
			streamtest.Fake(t, 1, func(e *streamtest.Env) {
				e.Declare("s", 3)
				e.Fill("s", 0, 300)
				store := &termStore{terms: map[string]int{}, offsets: map[string]int64{}}
				lose := func() {
					store.mu.Lock()
					defer store.mu.Unlock()
					store.lose = "s-1"
				}
				var stale atomic.Int64
				tb := table{refuse: func(ctx context.Context, batch []delivery) error {
					if consumer.PartitionContext(ctx, "s-1").Value(termKey{}) != 1 {
						return nil
					}
					stale.Add(1)
					if when == "being written" {
						lose()
						<-ctx.Done()
						return ctx.Err()
					}
					return consumer.ErrOwnershipLost
				}}
				r := tb.start(e, consumer.Config{Stream: "s", Group: "g", Store: store}, consumer.Batching{Wait: 10 * time.Second})
				awaitHeld(e, r, 3)
				if when == "held" {
					lose()
				}
				tb.Await(e.T, 300)
				r.Stop()
				tb.Exactly(e.T, 0, 300)
				testutil.Equal(e.T, []int{store.terms["s-0"], store.terms["s-1"], store.terms["s-2"]}, 1, 2, 1)
				testutil.Equal(e.T, []int64{stale.Load()}, map[string]int64{"being written": 1, "refused by the write": 2}[when])
			})
		})
	}
}

func TestASinksSettingsAreChecked(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		var tb table
		c := e.Consumer(consumer.Config{Stream: "s", Concurrency: 2})
		testutil.Fails(e.T, c.RunSink(e.Ctx, consumer.Batching{}, nil), superstream.ErrConfig, "nil")
		testutil.Fails(e.T, c.RunSink(e.Ctx, consumer.Batching{Bytes: -1}, tb.write), superstream.ErrConfig, "Bytes")
		testutil.Fails(e.T, c.RunSink(e.Ctx, consumer.Batching{}, tb.write), superstream.ErrConfig, "Concurrency")
	})
}
