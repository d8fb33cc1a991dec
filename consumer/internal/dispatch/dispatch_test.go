package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

type delivery = superstream.Delivery

var errFailed = errors.New("failed")

// counted is a source of the offsets from 0 to before n.
type counted struct{ next, n int64 }

func (*counted) Arrived() <-chan struct{}            { return nil }
func (*counted) Release(fetch.Cost)                  {}
func (*counted) View(*fetch.View, int) bool          { return false }
func (*counted) Pass(*fetch.View) (fetch.Batch, int) { return fetch.Batch{}, 0 }
func (c *counted) Ready() bool                       { return c.next < c.n }
func (c *counted) Full() bool                        { return false }
func (c *counted) Ended() bool                       { return c.next == c.n }

func (c *counted) Next(limit int) (b fetch.Batch, err error) {
	for ; c.next < c.n && len(b.Messages) < limit; c.next++ {
		b.Messages, b.Through = append(b.Messages, delivery{Offset: c.next}), c.next
	}
	return b, nil
}

// bench is a dispatcher with a policy that discards, and a record of that.
type bench struct {
	*Dispatcher
	done chan error

	mu        sync.Mutex
	discarded []int64
	retries   int
}

func start(t *testing.T, n int64, cfg Config) *bench {
	b := &bench{done: make(chan error, 1)}
	cfg.Source, cfg.Gate, cfg.After, cfg.BatchSize = &counted{n: n}, new(Gate), -1, int(n)
	cfg.Policy.Backoff = retry.Backoff{First: time.Second, Max: time.Second}
	cfg.Policy.Retrying = func(*Failure) { b.mu.Lock(); b.retries++; b.mu.Unlock() }
	if cfg.Policy.Park == nil {
		cfg.Policy.Discard = func(_ context.Context, d *delivery, _ *Failure) error {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.discarded = append(b.discarded, d.Offset)
			return nil
		}
	}
	b.Dispatcher = New(t.Context(), t.Context(), cfg)
	go func() { b.done <- b.Run() }()
	return b
}

func (b *bench) ends(t *testing.T, handled int64, discarded ...int64) {
	t.Helper()
	if err := <-b.done; err != nil || b.Handled() != handled || !slices.Equal(b.discarded, discarded) {
		t.Fatalf("ended at %d with error %v, having discarded %v", b.Handled(), err, b.discarded)
	}
}

func TestTheKindOfAnErrorDecidesItsRetries(t *testing.T) {
	for cause, retries := range map[error]int{
		errFailed: 2, errs.Errorf(ErrBadMessage, "bad"): 0, errs.Errorf(ErrOutage, "down"): 50, fmt.Errorf("is %w", errs.ErrUnavailable): 50,
	} {
		for name, handler := range ways() {
			t.Run(fmt.Sprint(cause, ", ", name), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					failures := 50
					cfg := handler(func(d *delivery) error {
						failures--
						if failures < 0 {
							return nil
						}
						return cause
					})
					cfg.Policy.Retries = 2
					b := start(t, 1, cfg)
					if retries == 50 {
						b.ends(t, 0)
					} else {
						b.ends(t, 0, 0)
					}
					if b.retries != retries {
						t.Errorf("%d retries, want %d", b.retries, retries)
					}
				})
			})
		}
	}
}

// ways makes each kind of handler out of one function.
func ways() map[string]func(func(*delivery) error) Config {
	each := func(f func(*delivery) error) Handler {
		return Handler{Each: func(_ context.Context, d *delivery) error { return f(d) }}
	}
	return map[string]func(func(*delivery) error) Config{
		"serial": func(f func(*delivery) error) Config { return Config{Handler: each(f)} },
		"by key": func(f func(*delivery) error) Config {
			return Config{Handler: each(f), Concurrency: 4, Window: 8, KeyOf: func(*delivery) string { return "" }}
		},
		"deferred": func(f func(*delivery) error) Config {
			return Config{Window: 1, Handler: Handler{Deferred: func(_ context.Context, d *delivery, done func(error)) error {
				go func() { done(f(d)) }()
				return nil
			}}}
		},
	}
}

func TestAParkedMessageWaitsForTheGate(t *testing.T) {
	for name, handler := range ways() {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				failure := errFailed
				cfg := handler(func(d *delivery) (err error) {
					if d.Offset == 2 {
						err, failure = failure, nil
					}
					return err
				})
				cfg.Policy.Park = func(context.Context, *Failure) error { return nil }
				b := start(t, 5, cfg)
				time.Sleep(time.Hour)
				if f := b.Failing(); b.Handled() != 1 || f == nil || f.Offset != 2 || b.Busy() {
					t.Fatalf("at %d, failing with %v", b.Handled(), f)
				}
				b.cfg.Gate.Set(Parked, false)
				b.ends(t, 4)
			})
		})
	}
}

func TestAFailedBatchIsHalved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		b := start(t, 5000, Config{Handler: Handler{Batch: func(_ context.Context, batch []delivery) error {
			calls++
			if batch[0].Offset <= 4999 && 4999 <= batch[len(batch)-1].Offset {
				return errFailed
			}
			return nil
		}}})
		b.ends(t, 4999, 4999)
		if calls > 28 || b.Extend(4998) != 4999 || b.Extend(4997) != 4997 {
			t.Errorf("%d calls; commits extend to %d and %d", calls, b.Extend(4998), b.Extend(4997))
		}
	})
}

func TestTheOffsetWaitsForTheLowestUnfinishedMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done []func(error)
		b := start(t, 10, Config{Window: 4, Handler: Handler{Deferred: func(_ context.Context, _ *delivery, f func(error)) error {
			done = append(done, f)
			return nil
		}}})
		for _, step := range []struct {
			finish, started int
			handled         int64
		}{{1, 4, -1}, {1, 4, -1}, {3, 4, -1}, {0, 6, 1}, {2, 8, 3}} {
			synctest.Wait()
			done[step.finish](nil)
			synctest.Wait()
			if len(done) != step.started || b.Handled() != step.handled {
				t.Fatalf("after %+v, %d are started and the offset is %d", step, len(done), b.Handled())
			}
		}
		b.Stop()
		time.Sleep(time.Hour)
		if len(b.done) > 0 || !b.Busy() {
			t.Fatal("it stopped with messages in hand")
		}
		for _, f := range done[4:] {
			f(nil)
		}
		if err := <-b.done; !errors.Is(err, ErrStopped) || b.Handled() != 7 {
			t.Errorf("ended at %d with %v", b.Handled(), err)
		}
	})
}

func TestKeysRunInParallelAndEachInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last [4]int64
		began := time.Now()
		start(t, 100, Config{
			Concurrency: 4, Window: 64, KeyOf: func(d *delivery) string { return fmt.Sprint(d.Offset % 4) },
			Handler: Handler{Each: func(_ context.Context, d *delivery) error {
				if d.Offset >= 4 && last[d.Offset%4] != d.Offset-4 {
					t.Errorf("%d follows %d", d.Offset, last[d.Offset%4])
				}
				time.Sleep(time.Second)
				last[d.Offset%4] = d.Offset
				return nil
			}},
		}).ends(t, 99)
		if took := time.Since(began); took != 25*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}
