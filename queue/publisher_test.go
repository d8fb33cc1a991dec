package queue_test

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

func TestProperties(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Bind("q", "amq.direct", "k")

	r.Must(queue.NewTyped(r.publisher(queue.PublisherConfig{RoutingKey: "q"}), codec.JSON[int]()).Send(t.Context(), queue.Message{}, 7))
	d := r.Get("q")
	testutil.Equal(t, []any{string(d.Body), d.ContentType, d.DeliveryMode, time.Since(d.Timestamp) < time.Minute, d.MessageId}, "7", "application/json", any(uint8(2)), true, "")

	p := r.publisher(queue.PublisherConfig{
		Exchange: "amq.direct", RoutingKey: "k", Transient: true, NoTimestamp: true, GenerateMessageID: true, Expiration: time.Minute,
		ContentType: "a/b", Priority: 3, CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "app", Headers: queue.Table{"static": "s", "both": 1},
	})
	mine := queue.Table{"both": 1 << 40, "nested": map[string]any{"list": []string{"x"}}}
	r.Must(p.Send(t.Context(), queue.Message{Properties: queue.Properties{Headers: mine}}))
	d = r.Get("q")
	testutil.Equal(t, []string{d.Exchange, d.RoutingKey, d.Expiration, d.ContentType, d.CorrelationId, d.ReplyTo, d.Type, d.AppId},
		"amq.direct", "k", "60000", "a/b", "c", "r", "t", "app")
	want := amqp.Table{"static": "s", "both": int64(1 << 40), "nested": amqp.Table{"list": []any{"x"}}}
	if d.DeliveryMode == 2 || !d.Timestamp.IsZero() || d.Priority != 3 || !reflect.DeepEqual(d.Headers, want) || len(mine) != 2 {
		t.Errorf("got %+v", d)
	}

	r.Must(p.Send(t.Context(), queue.Message{Exchange: "amq.default", RoutingKey: "q", Properties: queue.Properties{Type: "own"}}))
	if next := r.Get("q"); next.Exchange != "" || next.Type != "own" || next.MessageId == "" || next.MessageId == d.MessageId {
		t.Errorf("got %+v", next)
	}
}

func TestBadMessagesLeaveTheConnectionAlone(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q"})
	cycle := queue.Table{}
	cycle["again"] = cycle
	for want, props := range map[string]queue.Properties{
		"MessageID has 256 bytes": {MessageID: strings.Repeat("x", 256)},
		"a name has 256 bytes":    {Headers: queue.Table{strings.Repeat("x", 256): 1}},
		"frame maximum":           {Headers: queue.Table{"x": make([]byte, 200_000)}},
		"32 levels":               {Headers: cycle},
		"whole milliseconds":      {Expiration: "1s"},
	} {
		testutil.Fails(t, p.Send(t.Context(), queue.Message{Properties: props}), nil, want)
	}
	r.Must(p.Send(t.Context(), body("a")))
	testutil.Equal(t, []int{proxy.Accepted(), r.Ready("q")}, 1, 1)
}

func TestConfirmModes(t *testing.T) {
	r := shared(t)
	proxy := r.proxied()
	for mode, unwaited := range map[queue.ConfirmMode]int{queue.ConfirmSync: 0, queue.ConfirmBatch: 99, queue.ConfirmOff: 2000} {
		name := string(mode)
		r.Queue(name, nil)
		p := r.publisher(queue.PublisherConfig{RoutingKey: name, Confirm: mode})
		proxy.Hold(brokertest.ToClient)
		for range unwaited {
			r.Must(p.Send(t.Context(), body("a")))
		}
		if mode != queue.ConfirmOff {
			testutil.Fails(t, p.Send(within(t, 100*time.Millisecond), body("a")), queue.ErrUnconfirmed)
			unwaited++
		}
		proxy.Release(brokertest.ToClient)
		r.Must(p.Close(t.Context()))
		r.WaitReady(name, unwaited)
		testutil.Fails(t, p.Send(t.Context(), body("a")), superstream.ErrClosed, "the publisher is closed")
		r.Must(p.Close(t.Context()))
	}
}

func TestBatchReportsWhatWasNotConfirmed(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Confirm: queue.ConfirmBatch, BatchSize: 4})
	buf := []byte("0")
	var err error
	for ; buf[0] < '4'; buf[0]++ {
		r.Must(err)
		err = p.Send(t.Context(), queue.Message{Body: buf})
	}
	testutil.Fails(t, err, queue.ErrNacked, "2 messages")
	batch, _ := errors.AsType[*queue.BatchError](err)
	testutil.Equal(t, []string{string(batch.Failures[0].Message.Body), string(batch.Failures[1].Message.Body)}, "2", "3")

	r.Must(p.Send(t.Context(), body("4")))
	testutil.Fails(t, p.Close(t.Context()), queue.ErrNacked, "1 messages")
}

// Messages that differ only in a header are stored, nacked and returned in turn,
// so that the broker answers out of order.
func TestEachMessageGetsItsOwnResult(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{
		Queues: []queue.Queue{{Name: "open"}, {Name: "full", Overflow: queue.RejectPublish, Arguments: queue.Table{"x-max-length": 0}}},
		Bindings: []queue.Binding{
			{Exchange: "amq.headers", Queue: "open", Arguments: queue.Table{"to": 0}},
			{Exchange: "amq.headers", Queue: "full", Arguments: queue.Table{"to": 1}},
		},
	})
	p := r.publisher(queue.PublisherConfig{Exchange: "amq.headers", Mandatory: true})
	var results testutil.List[error]
	for i := range 3000 {
		r.Must(p.SendAsync(t.Context(), queue.Message{Properties: queue.Properties{Headers: queue.Table{"to": i % 3}}}, results.Add))
	}
	r.Must(p.Flush(t.Context()))
	for i, err := range results.All() {
		if want := []error{nil, queue.ErrNacked, queue.ErrUnroutable}[i%3]; !errors.Is(err, want) {
			t.Fatalf("message %d: got %v, want %v", i, err, want)
		}
	}
	testutil.Equal(t, []int{len(results.All()), r.Ready("open")}, 3000, 1000)
	r.Must(r.publisher(queue.PublisherConfig{Exchange: "amq.direct", RoutingKey: "nowhere"}).Send(t.Context(), body("not mandatory")))
}

func TestAMessageForAMissingQueueFails(t *testing.T) {
	r := shared(t)
	testutil.Fails(t, r.publisher(queue.PublisherConfig{RoutingKey: "nowhere"}).Send(t.Context(), body("lost")), queue.ErrUnroutable, "nowhere")
}

func TestMessagesCutOffBeforeTheirConfirm(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", MaxInFlight: 3})
	proxy.Hold(brokertest.ToClient)
	var results testutil.List[error]
	for range 3 {
		r.Must(p.SendAsync(t.Context(), body("a"), results.Add))
	}
	testutil.Fails(t, p.SendAsync(within(t, 20*time.Millisecond), body("over"), results.Add), context.DeadlineExceeded, "not sent")
	r.WaitReady("q", 3)
	proxy.Cut()
	proxy.Release(brokertest.ToClient)
	for _, err := range results.Wait(t, 3) {
		testutil.Fails(t, err, queue.ErrUnconfirmed)
		if !queue.Retryable(err) {
			t.Errorf("%v is not retryable", err)
		}
	}
	r.Must(p.Send(t.Context(), body("b")))
	testutil.Equal(t, r.Drain("q"), "a", "a", "a", "b")
}

func TestLateConfirmIsNotCreditedToAnotherMessage(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", ConfirmTimeout: time.Second})
	proxy.Hold(brokertest.ToClient)
	testutil.Fails(t, p.Send(t.Context(), body("stored")), queue.ErrUnconfirmed, "timed out after 1s")
	var results testutil.List[error]
	r.Must(p.SendAsync(t.Context(), body("refused"), results.Add))
	proxy.Release(brokertest.ToClient)
	testutil.Fails(t, results.Wait(t, 1)[0], queue.ErrNacked)

	proxy.Hold(brokertest.ToClient)
	r.Must(p.SendAsync(t.Context(), body("abandoned"), results.Add))
	testutil.Fails(t, p.Close(within(t, 20*time.Millisecond)), queue.ErrUnconfirmed)
	testutil.Fails(t, results.All()[1], queue.ErrUnconfirmed)
}

func TestChannelErrorFailsTheMessageAndThePublisherGoesOn(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	for _, mode := range []queue.ConfirmMode{queue.ConfirmSync, queue.ConfirmOff} {
		p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Confirm: mode})
		testutil.Fails(t, errors.Join(p.Send(t.Context(), queue.Message{Exchange: "missing"}), p.Flush(t.Context())), queue.ErrNotFound, "missing")
		r.Must(errors.Join(p.Send(t.Context(), body("a")), p.Flush(t.Context())))
	}
	r.WaitReady("q", 2)
}

func TestStalledSocketBoundsTheBacklog(t *testing.T) {
	r := shared(t)
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Confirm: queue.ConfirmOff, ConfirmTimeout: 200 * time.Millisecond})
	proxy.Hold(brokertest.ToServer)
	var err error
	for sent, m := 0, (queue.Message{Body: make([]byte, 1<<20)}); err == nil; sent++ {
		err = p.Send(t.Context(), m)
		if sent > 200 {
			t.Fatal("200 MiB went into a stalled socket")
		}
	}
	testutil.Fails(t, err, context.DeadlineExceeded, "not sent")
	testutil.Fails(t, p.Close(within(t, 20*time.Millisecond)), queue.ErrUnconfirmed)
}

func TestConcurrentPublishersAcrossCuts(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Mandatory: true})
	var confirmed testutil.List[string]
	var senders sync.WaitGroup
	for g := range 16 {
		senders.Go(func() {
			for i, n := range amqptest.Numbers(100) {
				if id := strconv.Itoa(g) + "-" + n; p.Send(t.Context(), body(id)) == nil {
					confirmed.Add(id)
				}
				if g == 0 && i%30 == 15 {
					proxy.Cut()
				}
			}
		})
	}
	senders.Wait()
	r.Must(p.Close(t.Context()))
	testutil.Eventually(t, "the sockets to close", func() bool { return proxy.Links() == 0 })
	stored := map[string]int{}
	for _, id := range r.Drain("q") {
		stored[id]++
	}
	for _, id := range confirmed.All() {
		if stored[id] != 1 {
			t.Fatalf("%s was confirmed, and is stored %d times", id, stored[id])
		}
	}
	if n := len(confirmed.All()); n < 1600-3*16 {
		t.Errorf("only %d were confirmed", n)
	}
}

// amqp091-go lets a request's frame fall between those of a message, which ends
// the connection.
func TestFlushBesideUnconfirmedPublishes(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.conn.FrameMax, r.conn.NoRecovery = 8192, true
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Confirm: queue.ConfirmOff, Transient: true})
	var group errgroup.Group
	for range 4 {
		group.Go(func() (err error) {
			for i := 0; i < 50 && err == nil; i++ {
				err = errors.Join(p.Send(t.Context(), queue.Message{Body: make([]byte, 100_000)}), p.Flush(t.Context()))
			}
			return err
		})
	}
	r.Must(group.Wait())
	r.WaitReady("q", 200)
}

func TestUnconfirmedFlushStillWaitsAfterATimeout(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	proxy := r.proxied()
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Confirm: queue.ConfirmOff})
	proxy.Hold(brokertest.ToServer)
	r.Must(p.Send(t.Context(), body("a")))
	for range 2 {
		testutil.Fails(t, p.Flush(within(t, 20*time.Millisecond)), queue.ErrUnconfirmed)
	}
	proxy.Release(brokertest.ToServer)
	r.Must(errors.Join(p.Send(t.Context(), body("b")), p.Flush(t.Context())))
	r.WaitReady("q", 2)
}

func TestAMessageWithNoAddressIsRefused(t *testing.T) {
	p := shared(t).publisher(queue.PublisherConfig{})
	testutil.Fails(t, p.Send(t.Context(), body("a")), queue.ErrUnroutable, "RoutingKey")
}
