package shovel_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	officialamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	official "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

var untilDrained = keys{"src-delete-after": "queue-length"}

func TestKeysLandWhereTheOfficialClientPutsThem(t *testing.T) {
	r := shared(t)
	r.stream("s", 5)
	r.Bind("src", "amq.fanout", "")
	all := append(amqptest.Numbers(60), "hello", "é", "客户-7", "a b")
	sources := []string{"routing-key", "header:tenant", "property:correlation-id", "field:customer.id"}
	for _, source := range sources {
		for _, key := range all {
			// Only the place under test has the key.
			at := func(place string) string { return map[bool]string{true: key, false: "other"}[place == source] }
			r.Publish("amq.fanout", at(sources[0]), amqp.Publishing{
				Headers: amqp.Table{"tenant": at(sources[1])}, CorrelationId: at(sources[2]), MessageId: key,
				Body: fmt.Appendf(nil, `{"customer":{"id":%q}}`, at(sources[3])),
			})
		}
		r.run(r.intoStream(untilDrained.with(keys{"dest-key": source}))).ends()
	}
	stored := r.stored("s")
	is(t, "the count stored", len(stored), len(all)*len(sources))
	for _, d := range stored {
		p, err := d.Properties()
		r.Must(err)
		key := p.MessageID.(string)
		want, err := official.NewHashRoutingStrategy(func(message.StreamMessage) string { return key }).Route(officialamqp.NewMessage(nil), []string{"s-0", "s-1", "s-2", "s-3", "s-4"})
		r.Must(err)
		if got, _ := d.Key(); got != key || d.Partition != want[0] {
			t.Errorf("%q is in %s under the key %q, and belongs in %s", key, d.Partition, got, want)
		}
	}
}

func TestRoutingByBindingKey(t *testing.T) {
	r := shared(t)
	r.withCluster(func(c *superstream.Cluster) error {
		return topology.Declare(t.Context(), c, topology.Spec{Name: "s", BindingKeys: []string{"eu", "us"}})
	})
	r.Put("src", "us", "eu", "mars")
	j := r.run(r.intoStream(keys{"dest-routing": "key", "dest-key": "property:message-id"}))
	testutil.Fails(t, j.Wait(), nil, "mars", "stays in the queue")
	testutil.Equal(t, bodies(r.stored("s-eu")), "eu")
	testutil.Equal(t, bodies(r.stored("s-us")), "us")
	testutil.Equal(t, r.Drain("src"), "mars")
}

func TestAMessageWithoutItsKeyTerminates(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	r.Put("src", `{"id":1}`, `{}`, `{"id":3}`)
	testutil.Fails(t, r.run(r.intoStream(keys{"dest-key": "field:id"})).Wait(), nil, `queue "src"`, `"id"`)
	r.WaitReady("src", 2)
	testutil.Equal(t, bodies(r.stored("s")), `{"id":1}`)
}

func TestQueueWaitsForTheStreamsConfirm(t *testing.T) {
	for mode, left := range map[shovel.AckMode]int{shovel.OnConfirm: 5, shovel.OnPublish: 0, shovel.NoAck: 0} {
		t.Run(string(mode), func(t *testing.T) {
			r := shared(t)
			r.stream("s", 2)
			proxy := r.streamProxy()
			r.opts.DrainTimeout = 100 * time.Millisecond
			j := r.run(r.intoStream(keys{"ack-mode": mode})).running()
			proxy.Hold(brokertest.ToClient)
			r.Put("src", amqptest.Numbers(5)...)
			j.until("all to be sent", func(s shovel.Status) bool { return s.Pending+s.Forwarded == 5 }).stop()
			r.WaitReady("src", left)
		})
	}
}

func TestStreamDestinationGoesDownAndReturns(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	proxy := r.streamProxy()
	j := r.run(r.intoStream(nil)).running()
	proxy.Hold(brokertest.ToClient)
	r.Put("src", amqptest.Numbers(100)...)
	j.until("all to be sent", func(s shovel.Status) bool { return s.Pending == 100 })
	proxy.Refuse(true)
	proxy.Cut()
	proxy.Release(brokertest.ToClient)
	j.says(shovel.Starting, "destination: ")
	proxy.Refuse(false)
	j.forwarded(100).running().stop()
	testutil.Equal(t, bodies(r.stored("s")), amqptest.Numbers(100)...)
}

func TestStreamsThatAppearLater(t *testing.T) {
	r := shared(t)
	r.Put("src", "0")
	in, out := r.run(r.intoStream(nil)).says(shovel.Starting, "destination: "), r.run(r.fromStream(nil)).says(shovel.Starting, "source: ")
	r.stream("s", 2)
	in.forwarded(1)
	out.forwarded(1)
	testutil.Equal(t, r.Drain("dest"), "0")
}

func TestStreamSourceContinuesFromItsStoredOffset(t *testing.T) {
	r := shared(t)
	r.stream("s", 3)
	r.produce("s", keyed(0, 300)...)
	is(t, "the first run's count", r.run(r.fromStream(keys{"src-delete-after": 120})).ends().Forwarded, 120)
	is(t, "the second run's count", r.run(r.fromStream(nil)).forwarded(180).stop().Forwarded, 180)
	r.produce("s", keyed(300, 400)...)
	is(t, "the third run's count", r.run(r.fromStream(untilDrained)).ends().Forwarded, 100)
	is(t, "the fourth run's count", r.run(r.fromStream(untilDrained)).ends().Forwarded, 0)
	got := r.Drain("dest")
	exactlyOnce(t, got, 400)
	inKeyOrder(t, got, 7)
}

// inKeyOrder checks the first copies of numbers whose key is their remainder.
func inKeyOrder(t *testing.T, bodies []string, keys int) {
	t.Helper()
	next := make([]int, keys)
	for _, body := range bodies {
		n, _ := strconv.Atoi(body)
		if n/keys > next[n%keys] {
			t.Fatalf("%d comes before %d", n, next[n%keys]*keys+n%keys)
		}
		next[n%keys] = max(next[n%keys], n/keys+1)
	}
}

func TestStreamSourceCommitsOnlyWhatIsConfirmed(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	r.opts.DrainTimeout = 200 * time.Millisecond
	proxy, url := r.Proxy()
	j := r.run(r.fromStream(keys{"dest-uri": url, "src-prefetch-count": 30})).running()
	proxy.Hold(brokertest.ToServer)
	r.produce("s", keyed(0, 50)...)
	j.until("a full window", func(s shovel.Status) bool { return s.Pending == 30 })
	proxy.Refuse(true)
	proxy.Cut()
	is(t, "the count forwarded", j.stop().Forwarded, 0)
	r.run(r.fromStream(untilDrained)).ends()
	exactlyOnce(t, r.Drain("dest"), 50)
}

func TestStreamSourceGoesDownAndReturns(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	proxy := r.streamProxy()
	r.produce("s", keyed(0, 20)...)
	j := r.run(r.fromStream(nil)).forwarded(20)
	proxy.Refuse(true)
	proxy.Cut()
	j.says(shovel.Starting, "source: ")
	r.produce("s", keyed(20, 40)...)
	proxy.Refuse(false)
	j.running().forwarded(40)
	r.produce("s", keyed(40, 47)...)
	j.until("the rest", func(s shovel.Status) bool { return s.Pending == 0 && s.Forwarded >= 47 })
	j.stop()
	r.run(r.fromStream(untilDrained)).ends()
	noneLost(t, r.Drain("dest"), 47)
}

func TestStreamToStreamKeepsKeysAndProperties(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	r.stream("wider", 5)
	messages := keyed(0, 70)
	for i := range messages {
		messages[i].FilterValue, messages[i].Properties = "f", &superstream.Properties{Subject: "subject", Headers: map[string]any{"n": int64(i)}}
	}
	r.produce("s", messages...)
	r.run(r.fromStream(untilDrained.with(keys{"dest-uri": r.streamURL, "dest-queue": nil, "dest-super-stream": "wider"}))).ends()
	r.stream("direct", 5)
	r.produce("direct", messages...)
	for i := range 5 {
		got, want := r.stored(fmt.Sprint("wider-", i)), r.stored(fmt.Sprint("direct-", i))
		sameMessages(t, got, want)
		inKeyOrder(t, bodies(got), 7)
	}
}

func sameMessages(t *testing.T, got, want []superstream.Delivery) {
	t.Helper()
	is(t, "the count", len(got), len(want))
	byBody := map[string]superstream.Message{}
	for _, d := range want {
		byBody[string(d.Body)], _ = d.Message()
	}
	for _, d := range got {
		m, _ := d.Message()
		same(t, m, byBody[string(d.Body)])
	}
}

// What tracing needs: the context passes from the source's middleware to the
// destination's, and a header survives both ways.
func TestContextAndTraceHeadersPassThrough(t *testing.T) {
	type spanKey struct{}
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	r := shared(t)
	r.stream("s", 2)
	var spans testutil.List[any]
	r.opts.Reader = func(cfg *queue.ReaderConfig) {
		cfg.Middleware = append(cfg.Middleware, func(next queue.Handler) queue.Handler {
			return func(ctx context.Context, d *queue.Delivery) error {
				return next(context.WithValue(ctx, spanKey{}, d.Headers["traceparent"]), d)
			}
		})
	}
	r.opts.Producer = func(cfg *producer.Config) {
		cfg.Middleware = append(cfg.Middleware, func(ctx context.Context, m *superstream.Message) (func(producer.Result), error) {
			spans.Add(ctx.Value(spanKey{}))
			spans.Add(m.Properties.Headers["traceparent"])
			return nil, nil
		})
	}
	r.Publish("", "src", amqp.Publishing{Headers: amqp.Table{"traceparent": parent}})
	r.run(r.intoStream(untilDrained)).ends()
	r.run(r.fromStream(untilDrained)).ends()
	testutil.Equal(t, append(spans.All(), r.Get("dest").Headers["traceparent"]), parent, parent, parent)
}
