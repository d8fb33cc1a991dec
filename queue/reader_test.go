package queue_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
)

var errBoom = errors.New("boom")

func TestManyQueuesEachWithItsCodecAndTable(t *testing.T) {
	r := shared(t)
	r.Queue("numbers", nil)
	r.Queue("words", amqp.Table{"x-queue-type": "quorum"})
	at := time.Unix(1_700_000_000, 0)
	r.Publish("", "numbers", amqp.Publishing{Body: []byte("7"), Timestamp: at, AppId: "app", Headers: amqp.Table{"h": "v"}})
	r.Put("words", "seven")
	var numbers testutil.List[int]
	j := r.read(from(
		queue.Source{Queue: "numbers", Table: "n", Handler: queue.Decode(codec.JSON[int](), func(_ context.Context, n int, d *queue.Delivery) error {
			if d.Table != "n" || d.Queue != "numbers" || !d.Timestamp.Equal(at) || d.AppID != "app" || d.Headers["h"] != "v" {
				t.Errorf("got %+v", d)
			}
			numbers.Add(n)
			return nil
		})},
		queue.Source{Queue: "words"},
	), nil)
	testutil.Equal(t, numbers.Wait(t, 1), 7)
	j.expect("seven")
	j.stop()
	testutil.Equal(t, []any{j.seen.All()[0].Table, j.Stats().Handled, r.Ready("numbers"), r.Ready("words")}, "words", any(int64(2)), 0, 0)
}

func TestAckModesWhenTheHandlerFails(t *testing.T) {
	r := shared(t)
	for mode, left := range map[queue.AckMode][]string{queue.AckAfterHandler: {"b", "c"}, queue.AckOnDelivery: {"c"}, queue.AckManual: {"a", "b", "c"}} {
		name := string(mode)
		r.Queue(name, nil)
		r.Put(name, "a", "b", "c")
		cfg := queue.ReaderConfig{Sources: []queue.Source{{Queue: name}}, Ack: mode, DrainTimeout: 50 * time.Millisecond}
		testutil.Fails(t, r.read(cfg, func(_ context.Context, d *queue.Delivery) error {
			if string(d.Body) == "b" {
				return errBoom
			}
			return nil
		}).Wait(), errBoom, name)
		r.WaitReady(name, len(left))
		testutil.Equal(t, r.Drain(name), left...)
	}
}

func TestPrefetch(t *testing.T) {
	r := shared(t)
	cfg := from(queue.Source{Queue: "default"}, queue.Source{Queue: "three", Prefetch: 3}, queue.Source{Queue: "global", Prefetch: 2, GlobalPrefetch: true})
	cfg.Ack, cfg.DrainTimeout = queue.AckManual, time.Millisecond
	for _, s := range cfg.Sources {
		r.Queue(s.Queue, nil)
		r.Put(s.Queue, amqptest.Numbers(1030)...)
	}
	r.read(cfg, nil).seen.Wait(t, 1024+3+2)
	testutil.Equal(t, []int{r.Ready("default"), r.Ready("three"), r.Ready("global")}, 6, 1027, 1028)

	r.Queue("quorum", amqp.Table{"x-queue-type": "quorum"})
	testutil.Fails(t, r.read(from(queue.Source{Queue: "quorum", GlobalPrefetch: true}), nil).Wait(), queue.ErrConflict, "global qos")
}

func TestConsumerOptions(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.read(from(queue.Source{Queue: "q", Arguments: queue.Table{"x-priority": -1}}), nil)
	plain := r.read(from(queue.Source{Queue: "q"}), nil)
	high := r.read(from(queue.Source{Queue: "q", Priority: 5}), nil)
	r.WaitConsumers("q", 3)
	r.Put("q", "a", "b", "c")
	high.expect("a", "b", "c")
	high.stop()
	r.Put("q", "d", "e")
	plain.expect("d", "e")

	r.Queue("mine", nil)
	r.read(from(queue.Source{Queue: "mine", Exclusive: true}), nil)
	r.WaitConsumers("mine", 1)
	testutil.Fails(t, r.read(from(queue.Source{Queue: "mine"}), nil).Wait(), nil, "exclusive use")
}

func TestIdleTimeoutLeavesOutHandlingAndOutages(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a", "b")
	p := r.proxied()
	var retries testutil.List[error]
	r.conn.RecoveryInterval, r.conn.Hooks.Retrying = 100*time.Millisecond, retries.Add
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q", Prefetch: 1}}, IdleTimeout: 400 * time.Millisecond},
		func(ctx context.Context, d *queue.Delivery) error {
			if string(d.Body) == "a" {
				<-within(t, 600*time.Millisecond).Done()
			} else if !d.Redelivered {
				p.Refuse(true)
				p.Cut()
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
	retries.Wait(t, 7)
	p.Refuse(false)
	testutil.Fails(t, j.Wait(), queue.ErrIdle)
	j.expect("a", "b", "b")
}

func TestOldTagsAreNeverUsedAfterAReconnect(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a", "b", "c")
	p := r.proxied()
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q"}}, Ack: queue.AckManual, DrainTimeout: time.Millisecond}, nil)
	j.expect("a", "b", "c")
	p.Cut()
	j.expect("a", "b", "c", "a", "b", "c")
	seen := j.seen.All()
	testutil.Equal(t, []bool{seen[0].Ack(), seen[2].Reject(false), seen[4].Ack(), seen[4].Ack()}, false, false, true, false)
	j.stop()
	r.WaitReady("q", 2)
	testutil.Equal(t, r.Drain("q"), "a", "c")
}

func TestNothingIsLostAcrossCuts(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	want := amqptest.Numbers(3000)
	r.Put("q", want...)
	p := r.proxied()
	var got []string
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q", Prefetch: 100}}, Deduplicate: queue.ByMessageID},
		func(_ context.Context, d *queue.Delivery) error {
			got = append(got, string(d.Body))
			if len(got)%700 == 0 {
				p.Cut()
			}
			return nil
		})
	j.seen.Wait(t, len(want))
	j.stop()
	testutil.Equal(t, got, want...)
	if j.Stats().Duplicates == 0 || r.Ready("q") != 0 {
		t.Errorf("%+v, and %d are left", j.Stats(), r.Ready("q"))
	}
}

func TestCancelledConsumer(t *testing.T) {
	r := shared(t)
	r.Queue("gone", nil)
	r.Queue("other", nil)
	var retries testutil.List[error]
	r.conn.Hooks.Retrying = retries.Add
	alone := r.started(queue.Source{Queue: "gone"})
	j := r.started(queue.Source{Queue: "gone"}, queue.Source{Queue: "other"}, queue.Source{Queue: "made", Declare: queue.Topology{Mode: queue.DeclareAll}})

	r.Delete("made")
	r.WaitConsumers("made", 1)
	r.Delete("gone")
	testutil.Fails(t, alone.Wait(), queue.ErrNotFound, `queue "gone"`)

	// Consuming a missing queue is a channel error, which the others outlive.
	testutil.Eventually(t, "the reason", func() bool {
		return len(slices.DeleteFunc(retries.All(), func(err error) bool { return !errors.Is(err, queue.ErrNotFound) })) >= 2
	})
	r.Put("other", "a")
	j.expect("a")
	r.Put("made", "b")
	j.expect("a", "b")
	j.Cancel()
	testutil.Fails(t, j.Wait(), queue.ErrNotFound, `queue "gone"`)
}

func TestHandlerSlowerThanTheHeartbeat(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "slow", "next")
	p := r.proxied()
	r.conn.Heartbeat = time.Second
	j := r.read(from(queue.Source{Queue: "q"}), func(_ context.Context, d *queue.Delivery) error {
		if string(d.Body) == "slow" {
			<-within(t, 4*time.Second).Done()
		}
		return nil
	})
	j.expect("slow", "next")
	j.stop()
	testutil.Equal(t, []int{p.Accepted(), r.Ready("q")}, 1, 0)
}

func TestStoppingDrainsTheHandler(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a", "b")
	release := make(chan struct{})
	handler := func(ctx context.Context, _ *queue.Delivery) error {
		select {
		case <-release:
			return ctx.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q"}}, DrainTimeout: 20 * time.Millisecond}, handler)
	j.expect("a")
	j.Cancel()
	testutil.Fails(t, j.Wait(), context.Canceled, "drain timeout")
	r.WaitReady("q", 2)

	j = r.read(from(queue.Source{Queue: "q"}), handler)
	j.expect("a")
	j.Cancel()
	close(release)
	r.Must(j.Wait())
	r.WaitReady("q", 1)
	testutil.Equal(t, r.Drain("q"), "b")
}

func TestMiddlewareCarriesAContextThroughHeaders(t *testing.T) {
	type key struct{}
	r := shared(t)
	r.Queue("q", nil)
	var results testutil.List[error]
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Middleware: []queue.SendMiddleware{func(next queue.SendFunc) queue.SendFunc {
		return func(ctx context.Context, m *queue.Message, done func(error)) error {
			m.Headers["trace"] = ctx.Value(key{})
			return next(ctx, m, func(err error) {
				results.Add(err)
				done(err)
			})
		}
	}}})
	r.Must(p.Send(context.WithValue(t.Context(), key{}, "t-1"), body("a")))
	testutil.Equal(t, results.All(), nil)

	cfg := from(queue.Source{Queue: "q"})
	for _, suffix := range []string{" outer", " inner"} {
		cfg.Middleware = append(cfg.Middleware, func(next queue.Handler) queue.Handler {
			return func(ctx context.Context, d *queue.Delivery) error {
				d.Headers["trace"] = d.Headers["trace"].(string) + suffix
				return next(context.WithValue(ctx, key{}, d.Headers["trace"]), d)
			}
		})
	}
	var traces testutil.List[any]
	r.read(cfg, func(ctx context.Context, _ *queue.Delivery) error {
		traces.Add(ctx.Value(key{}))
		return nil
	})
	testutil.Equal(t, traces.Wait(t, 1), "t-1 outer inner")
}
