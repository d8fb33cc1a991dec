package shovel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
)

// Each mode is watched at two moments: while the message cannot be sent, and
// while it is sent and unconfirmed. A prefetch of 1 shows the acknowledgement,
// since only then does the broker hand out the next message.
func TestWhenEachModeAcknowledges(t *testing.T) {
	for _, c := range []struct {
		mode                     shovel.AckMode
		beforeSend, beforeAnswer bool
	}{{shovel.OnConfirm, false, false}, {shovel.OnPublish, false, true}, {shovel.NoAck, true, true}} {
		t.Run(string(c.mode)+" before the send", func(t *testing.T) {
			r := shared(t)
			var sending atomic.Bool
			r.opts.DrainTimeout = 100 * time.Millisecond
			r.opts.Publisher = func(cfg *queue.PublisherConfig) {
				cfg.Middleware = append(cfg.Middleware, func(queue.SendFunc) queue.SendFunc {
					return func(ctx context.Context, _ *queue.Message, _ func(error)) error {
						sending.Store(true)
						<-ctx.Done()
						return ctx.Err()
					}
				})
			}
			r.Put("src", "0")
			j := r.run(r.queues(keys{"ack-mode": c.mode}))
			testutil.Eventually(t, "the send", sending.Load)
			j.stop()
			r.WaitReady("src", map[bool]int{true: 0, false: 1}[c.beforeSend])
			is(t, "the destination's length", r.Ready("dest"), 0)
		})
		t.Run(string(c.mode)+" before the confirm", func(t *testing.T) {
			r := shared(t)
			r.opts.DrainTimeout = 100 * time.Millisecond
			proxy, url := r.Proxy()
			j := r.run(r.queues(keys{"ack-mode": c.mode, "dest-uri": url, "src-prefetch-count": 1})).running()
			proxy.Hold(brokertest.ToClient)
			r.Put("src", "0", "1")
			arrived := map[bool]int{true: 2, false: 1}[c.beforeAnswer]
			r.WaitReady("dest", arrived)
			j.stop()
			r.WaitReady("src", map[bool]int{true: 0, false: 2}[c.beforeAnswer])
			is(t, "the destination's length", r.Ready("dest"), arrived)
		})
	}
}

func TestConfirmsArePipelined(t *testing.T) {
	r := shared(t)
	proxy, url := r.Proxy()
	j := r.run(r.queues(keys{"dest-uri": url, "src-prefetch-count": 50})).running()
	proxy.Hold(brokertest.ToClient)
	r.Put("src", amqptest.Numbers(80)...)
	r.WaitReady("dest", 50)
	if s := j.Status(); s.Pending != 50 || s.Forwarded != 0 || r.Ready("src") != 30 {
		t.Fatalf("%+v", s)
	}
	proxy.Release(brokertest.ToClient)
	j.forwarded(80).stop()
	testutil.Equal(t, r.Drain("dest"), amqptest.Numbers(80)...)
	is(t, "the source's length", r.Ready("src"), 0)
}

func TestStates(t *testing.T) {
	t.Run("starting while the source is down, then running, then stopped", func(t *testing.T) {
		r := shared(t)
		var states testutil.List[shovel.State]
		r.opts.OnState = func(s shovel.Status) { states.Add(s.State) }
		proxy, url := r.Proxy()
		proxy.Refuse(true)
		r.Put("src", "0")
		j := r.run(r.queues(keys{"src-uri": url})).says(shovel.Starting, "source: ")
		proxy.Refuse(false)
		j.forwarded(1)
		proxy.Cut()
		testutil.Eventually(t, "a reconnect", func() bool { return len(states.All()) == 3 })
		j.stop()
		testutil.Equal(t, states.All(), shovel.Running, shovel.Starting, shovel.Running, shovel.Stopped)
	})
	t.Run("terminated without a reconnect delay", func(t *testing.T) {
		for _, end := range []string{"src-uri", "dest-uri"} {
			t.Run(end, func(t *testing.T) {
				r := shared(t)
				proxy, url := r.Proxy()
				j := r.run(r.queues(keys{end: url, "reconnect-delay": 0})).running()
				accepted := proxy.Accepted()
				proxy.Cut()
				testutil.Fails(t, j.Wait(), queue.ErrDisconnected)
				is(t, "the state", j.Status().State, shovel.Terminated)
				is(t, "the connections", proxy.Accepted(), accepted)
			})
		}
	})
	t.Run("terminated after max-reconnects, each after the delay", func(t *testing.T) {
		r := shared(t)
		proxy, url := r.Proxy()
		proxy.Refuse(true)
		began := time.Now()
		j := r.run(r.queues(keys{"dest-uri": url, "max-reconnects": 3, "reconnect-delay": 0.1}))
		testutil.Fails(t, j.Wait(), queue.ErrDisconnected, "after 3 reconnects", "destination")
		if s := j.Status(); s.State != shovel.Terminated || s.Reconnects != 3 || proxy.Accepted() != 4 || time.Since(began) < 300*time.Millisecond {
			t.Fatalf("%d connections in %v", proxy.Accepted(), time.Since(began))
		}
	})
}

func TestFailoverAmongURIs(t *testing.T) {
	r := shared(t)
	first, firstURL := r.Proxy()
	second, secondURL := r.Proxy()
	j := r.run(r.queues(keys{"src-uri": []string{firstURL, secondURL}, "dest-uri": []string{firstURL, secondURL}})).running()
	is(t, "the second's connections", second.Accepted(), 0)
	first.Refuse(true)
	first.Cut()
	r.Put("src", "0")
	s := j.forwarded(1).stop()
	if !strings.Contains(s.SrcURI, second.Addr()) || !strings.Contains(s.DestURI, second.Addr()) || strings.Contains(s.SrcURI+s.DestURI, "@") {
		t.Fatalf("%+v", s)
	}
}

func TestMessageStaysAtTheSource(t *testing.T) {
	for name, c := range map[string]struct {
		// arrange returns the definition's keys, and how to break and mend its destination.
		arrange func(r *rig) (def keys, spoil, mend func())
		state   shovel.State
		why     string
	}{
		"down": {func(r *rig) (keys, func(), func()) {
			proxy, url := r.Proxy()
			return keys{"dest-uri": url}, func() { proxy.Refuse(true); proxy.Cut() }, func() { proxy.Refuse(false) }
		}, shovel.Starting, "destination: "},
		"full": {func(r *rig) (keys, func(), func()) {
			r.Delete("dest")
			r.Queue("dest", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			return nil, func() { r.Put("dest", "filler") }, func() { r.Get("dest") }
		}, shovel.Running, "nack"},
		"no route": {func(r *rig) (keys, func(), func()) {
			return keys{"dest-queue": nil, "dest-exchange": "amq.direct", "dest-exchange-key": "k"}, func() {}, func() { r.Bind("dest", "amq.direct", "k") }
		}, shovel.Running, `no queue for the routing key "k"`},
		"queue deleted": {func(r *rig) (keys, func(), func()) {
			return keys{"dest-predeclared": true}, func() { r.Delete("dest") }, func() { r.Queue("dest", nil) }
		}, shovel.Running, `no queue for the routing key "dest"`},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			def, spoil, mend := c.arrange(r)
			j := r.run(r.queues(def)).running()
			spoil()
			r.Put("src", "0")
			j.says(c.state, c.why).until("it to be in transit", func(s shovel.Status) bool { return s.Pending == 1 })
			r.opts.DrainTimeout = time.Second
			is(t, "the count forwarded", j.stop().Forwarded, 0)
			r.WaitReady("src", 1)

			j = r.run(r.queues(def)).until("the failure", func(s shovel.Status) bool { return s.Error != "" })
			mend()
			is(t, "the count held", j.forwarded(1).stop().Held, 0)
			testutil.Equal(t, r.Drain("dest"), "0")
			is(t, "the source's length", r.Ready("src"), 0)
		})
	}
}

// A quorum queue drops a message that it has taken back too often.
func TestAFailingDestinationUsesUpNoDeliveries(t *testing.T) {
	r := shared(t)
	r.Queue("quorum", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	proxy, url := r.Proxy()
	j := r.run(r.queues(keys{"src-queue": "quorum", "dest-uri": url, "dest-queue": nil, "dest-exchange": "amq.fanout"})).running()
	r.Put("quorum", "0")
	for i := range int64(4) {
		j.until("it to be held", func(s shovel.Status) bool { return s.Held == 1 && s.State == shovel.Running && s.Reconnects >= i })
		proxy.Cut()
	}
	r.Bind("dest", "amq.fanout", "")
	j.forwarded(1)
	is(t, "the body", string(r.Get("dest").Body), "0")
}

func TestAMessageThatTheBrokerRefusesTerminates(t *testing.T) {
	r := shared(t)
	r.Put("src", "0")
	j := r.run(r.queues(keys{"dest-publish-properties": keys{"user_id": "someone-else"}}))
	testutil.Fails(t, j.Wait(), queue.ErrConflict, "user_id")
	r.WaitReady("src", 1)
}

func TestNothingIsLostAcrossCuts(t *testing.T) {
	const n = 3000
	r := shared(t)
	src, srcURL := r.Proxy()
	dest, destURL := r.Proxy()
	var handled atomic.Int64
	r.opts.Reader = observe(func() {
		if i := handled.Add(1); i%400 == 0 && i < n {
			[]*brokertest.Proxy{src, dest}[i/400%2].Cut()
		}
	})
	r.Put("src", amqptest.Numbers(n)...)
	s := r.run(r.queues(keys{"src-uri": srcURL, "dest-uri": destURL, "src-prefetch-count": 100, "src-delete-after": "queue-length"})).ends()
	if s.Reconnects < 4 || s.Pending != 0 || s.Held != 0 {
		t.Errorf("%+v", s)
	}
	noneLost(t, r.Drain("dest"), n)
}

// observe returns an adjustment that calls f before each message is moved.
func observe(f func()) func(*queue.ReaderConfig) {
	return func(cfg *queue.ReaderConfig) {
		cfg.Middleware = append(cfg.Middleware, func(next queue.Handler) queue.Handler {
			return func(ctx context.Context, d *queue.Delivery) error {
				f()
				return next(ctx, d)
			}
		})
	}
}

func TestDeleteAfter(t *testing.T) {
	drain := keys{"src-delete-after": "queue-length"}
	t.Run("a number", func(t *testing.T) {
		r := shared(t)
		r.Put("src", amqptest.Numbers(50)...)
		r.run(r.queues(keys{"src-delete-after": 0})).ends()
		r.run(r.queues(keys{"src-delete-after": 20, "src-prefetch-count": 8})).ends()
		testutil.Equal(t, r.Drain("dest"), amqptest.Numbers(20)...)
		r.WaitReady("src", 30)
	})
	t.Run("an empty queue", func(t *testing.T) {
		r := shared(t)
		is(t, "the count forwarded", r.run(r.queues(drain)).ends().Forwarded, 0)
	})
	t.Run("another consumer takes the rest", func(t *testing.T) {
		r := shared(t)
		r.Put("src", amqptest.Numbers(10)...)
		first, resume := make(chan struct{}, 10), make(chan struct{})
		r.opts.Reader = observe(func() { first <- struct{}{}; <-resume })
		j := r.run(r.queues(drain.with(keys{"src-prefetch-count": 1})))
		<-first
		taken := r.Drain("src")
		close(resume)
		is(t, "the count forwarded", j.ends().Forwarded, 1)
		exactlyOnce(t, append(r.Drain("dest"), taken...), 10)
	})
	t.Run("slow confirms, and later messages", func(t *testing.T) {
		r := shared(t)
		proxy, url := r.Proxy()
		r.opts.OnState = func(s shovel.Status) {
			if s.State == shovel.Running {
				proxy.Hold(brokertest.ToClient)
			}
		}
		r.opts.DrainTimeout = time.Millisecond // Waiting for the confirms is no part of stopping.
		r.Put("src", amqptest.Numbers(100)...)
		j := r.run(r.queues(drain.with(keys{"dest-uri": url, "src-prefetch-count": 5000})))
		r.WaitReady("dest", 100)
		r.Put("src", "later")
		select {
		case <-j.Done:
			t.Fatal("it ended before the confirms")
		case <-time.After(time.Second): // longer than it takes to find a queue empty
		}
		proxy.Release(brokertest.ToClient)
		is(t, "the count forwarded", j.ends().Forwarded, 100)
		r.WaitReady("src", 1)
		testutil.Equal(t, r.Drain("src"), "later")
	})
}

func TestExchangeSourceKeepsItsBacklog(t *testing.T) {
	r := shared(t)
	proxy, url := r.Proxy()
	def := r.queues(keys{"src-uri": url, "src-queue": nil, "src-exchange": "amq.topic", "src-exchange-key": "orders.#"})
	publish := func(key, body string) { r.Publish("amq.topic", key, amqp.Publishing{Body: []byte(body)}) }
	j := r.run(def).running()
	proxy.Refuse(true)
	proxy.Cut()
	publish("orders.eu", "while disconnected")
	publish("users.eu", "not bound")
	proxy.Refuse(false)
	j.forwarded(1).stop()
	publish("orders.us", "while stopped")
	r.run(def).forwarded(1)
	testutil.Equal(t, r.Drain("dest"), "while disconnected", "while stopped")
}

func TestDeclaring(t *testing.T) {
	r := shared(t)
	def := r.queues(keys{"src-queue": "a", "dest-queue": "b"})
	for _, end := range []string{"dest", "src"} {
		testutil.Fails(t, r.run(def.with(keys{end + "-predeclared": true, "reconnect-delay": 0, "dest-queue-args": keys{"x-queue-type": "quorum"}})).Wait(), queue.ErrNotFound)
	}
	r.run(def.with(keys{"src-queue-args": keys{"x-max-length": 7}, "src-consumer-args": keys{"x-priority": 3}, "src-consumer-name": "mover"})).running()
	r.Queue("a", amqp.Table{"x-max-length": 7}) // Other arguments would be refused.
	r.Queue("b", amqp.Table{"x-queue-type": "quorum"})
	type listed struct {
		Tag       string `json:"consumer_tag"`
		Prefetch  int    `json:"prefetch_count"`
		Arguments map[string]int
		Queue     struct{ Name string }
	}
	var consumers []listed
	testutil.Eventually(t, "the consumer to be listed", func() bool {
		r.API("GET", "consumers/{vhost}", nil, &consumers)
		consumers = slices.DeleteFunc(consumers, func(c listed) bool { return c.Queue.Name != "a" })
		return len(consumers) > 0
	})
	if c := consumers[0]; c.Tag != "mover" || c.Prefetch != 1000 || c.Arguments["x-priority"] != 3 {
		t.Fatalf("%+v", c)
	}
}

// Different URIs can lead to one virtual host, which only the broker can tell.
func TestLoopUnderAnotherAddressIsRefused(t *testing.T) {
	r := shared(t)
	_, url := r.Proxy()
	r.stream("s", 2)
	r.Put("src", "0")
	for name, def := range map[string]keys{
		"queue":                   r.queues(keys{"dest-uri": url, "dest-queue": "src"}),
		"a stream's own exchange": r.fromStream(keys{"dest-queue": nil, "dest-exchange": "s"}),
		"into a partition":        r.fromStream(keys{"dest-queue": "s-1"}),
		"out of a partition":      r.intoStream(keys{"src-queue": "s-0"}),
		"between streams":         r.intoStream(keys{"src-uri": r.streamURL, "src-queue": nil, "src-super-stream": "s-0"}),
	} {
		if j := r.run(def); !errors.Is(j.Wait(), shovel.ErrLoop) || j.Status().Forwarded != 0 {
			t.Errorf("%s: %v", name, j.Wait())
		}
	}

	elsewhere := on(t, brokertest.Shared(t), 0)
	r.run(r.queues(keys{"dest-uri": elsewhere.URL, "dest-queue": "src"})).forwarded(1)
	testutil.Equal(t, elsewhere.Drain("src"), "0")
}

func TestAMessageWhoseOwnExchangeIsMissing(t *testing.T) {
	r := shared(t)
	r.Delete("dest")
	r.Queue("dest", amqp.Table{"x-queue-type": "quorum"}) // Its confirms are slower than a refusal.
	r.Must(r.Channel().ExchangeDeclare("gone", "fanout", false, false, false, false, nil))
	r.Bind("src", "gone", "")
	r.Bind("src", "amq.direct", "in")
	r.Bind("dest", "amq.direct", "out")
	r.Publish("amq.direct", "in", amqp.Publishing{Body: []byte("good"), DeliveryMode: amqp.Persistent})
	r.Publish("gone", "", amqp.Publishing{Body: []byte("stuck")})
	r.WaitReady("src", 2)
	r.Must(r.Channel().ExchangeDelete("gone", false, false))

	j := r.run(r.queues(keys{"dest-queue": nil, "dest-exchange-key": "out", "max-reconnects": 8}))
	testutil.Fails(t, j.Wait(), queue.ErrNotFound, "after 8 reconnects", "gone")
	if got := r.Drain("dest"); len(got) < 1 || len(got) > 2 {
		t.Errorf("the destination has %v, want the first message with one repeat at most", got)
	}
	r.WaitReady("src", 1)
}

func TestStatusTellsHowLongNothingHasArrived(t *testing.T) {
	r := shared(t)
	proxy, url := r.Proxy()
	j := r.run(r.queues(keys{"dest-uri": url})).running()
	proxy.Hold(brokertest.ToClient)
	began := time.Now()
	r.Put("src", "0")
	first := j.until("one in transit", func(s shovel.Status) bool { return s.Pending == 1 }).Status().WaitingSince
	r.Put("src", "1")
	second := j.until("two in transit", func(s shovel.Status) bool { return s.Pending == 2 }).Status().WaitingSince
	if first.Before(began) || !second.Equal(first) {
		t.Errorf("the wait began at %v, and the status says %v and then %v", began, first, second)
	}
	proxy.Release(brokertest.ToClient)
	j.until("no wait", func(s shovel.Status) bool { return s.Forwarded == 2 && s.WaitingSince.IsZero() })
}
