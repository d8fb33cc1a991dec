package telemetry_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/telemetry"
)

func shovelOptions(tel *telemetry.Telemetry) shovel.Options {
	options := shovel.Options{
		Connection: tel.Connection, Reader: tel.Reader, Publisher: tel.Publisher,
		Cluster: tel.Cluster, Consumer: tel.Consumer, Producer: tel.Producer,
	}
	return options
}

func (r *rig) shovel(d shovel.Definition, tel *telemetry.Telemetry) {
	s, err := shovel.New("s", d, shovelOptions(tel))
	r.Must(err)
	ctx, stop := context.WithCancel(r.Ctx)
	var running errgroup.Group
	running.Go(func() error { return s.Run(ctx) })
	r.T.Cleanup(func() {
		stop()
		r.Must(running.Wait())
	})
}

// descends checks that each span is the child of the one before it.
func (r *rig) descends(names ...string) {
	r.T.Helper()
	for i, name := range names[1:] {
		got, want := r.span(name).Parent(), r.span(names[i]).SpanContext()
		if got.TraceID() != want.TraceID() || got.SpanID() != want.SpanID() {
			r.T.Errorf("%q is not the child of %q", name, names[i])
		}
	}
}

func TestOneTraceSpansAQueueAShovelAndAStream(t *testing.T) {
	for name, want := range map[string][]string{
		"traced shovel": {"checkout", "send amq.default", "process orders", "send invoices", "process invoices", "bill"},
		"plain shovel":  {"checkout", "send amq.default", "process invoices", "bill"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			r.Declare("invoices", 3)
			amqptest.New(t, r.Broker, 0).Queue("orders", nil)
			shovelTel := r.tel
			if name == "plain shovel" {
				shovelTel = nil
			}
			r.shovel(shovel.Definition{SrcURI: []string{r.Broker.AMQPURL()}, SrcQueue: "orders", DestURI: r.Broker.URLs(), DestSuperStream: "invoices"}, shovelTel)

			publishing := queue.PublisherConfig{Connection: queue.Connection{URL: r.Broker.AMQPURL()}, RoutingKey: "orders"}
			r.tel.Publisher(&publishing)
			p, err := queue.NewPublisher(r.Ctx, publishing)
			r.Must(err)
			ctx, checkout := r.tracer.Start(r.Ctx, "checkout")
			r.Must(errors.Join(p.Send(ctx, queue.Message{Body: []byte("1")}), p.Close(ctx)))
			checkout.End()

			cfg := consumer.Config{Stream: "invoices", Group: "billing", MaxMessages: 1}
			r.tel.Consumer(&cfg)
			r.Must(r.Consumer(cfg).Run(r.Ctx, func(ctx context.Context, _ *superstream.Delivery) error {
				_, span := r.tracer.Start(ctx, "bill")
				span.End()
				return nil
			}))
			r.descends(want...)
			r.await(1, "messaging_client_sent_messages_total", `"amq.default"`)
			r.await(0, "warren_publisher_unconfirmed")
		})
	}
}

func TestATraceGoesFromAStreamToAQueue(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("invoices", 2)
	cfg := producer.Config{Stream: "invoices"}
	r.tel.Producer(&cfg)
	own := &superstream.Properties{Headers: map[string]any{"tenant": "acme"}}
	r.Must(r.Producer(cfg).SendWait(r.Ctx, superstream.Message{Key: "k", Properties: own}))
	if len(own.Headers) != 1 {
		t.Errorf("the caller's headers became %v", own.Headers)
	}
	r.shovel(shovel.Definition{SrcURI: r.Broker.URLs(), SrcSuperStream: "invoices", DestURI: []string{r.Broker.AMQPURL()}, DestQueue: "audit"}, r.tel)
	r.descends("send invoices", "process invoices", "send amq.default")

	sent := r.span("send amq.default").SpanContext()
	got := amqptest.New(t, r.Broker, 0).Get("audit").Headers
	if got["tenant"] != "acme" || got["traceparent"] != "00-"+sent.TraceID().String()+"-"+sent.SpanID().String()+"-01" {
		t.Errorf("the headers are %v", got)
	}
}

func TestABatchLinksToItsMessagesAndShowsAPanic(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 0)
	sending := producer.Config{Stream: "s"}
	r.tel.Producer(&sending)
	p := r.Producer(sending)
	r.Send(p, 0, 50)
	r.Must(p.Flush(r.Ctx))
	sent := map[trace.SpanID]bool{}
	for _, s := range r.spans.Ended() {
		sent[s.SpanContext().SpanID()] = true
	}

	cfg, size := consumer.Config{Stream: "s", StopAtEnd: true}, 0
	r.tel.Consumer(&cfg)
	err := r.Consumer(cfg).RunBatch(r.Ctx, func(_ context.Context, batch []superstream.Delivery) error {
		size = len(batch)
		if size > 1 {
			panic("no")
		}
		return nil
	})
	spans := r.spans.Ended()
	last := spans[len(spans)-1]
	if err == nil || last.Status().Code != codes.Error || last.Parent().IsValid() || len(last.Links()) != size {
		t.Fatalf("%v: a batch of %d has status %v and %d links", err, size, last.Status(), len(last.Links()))
	}
	for _, link := range last.Links() {
		if !sent[link.SpanContext.SpanID()] {
			t.Errorf("%v sent no message", link.SpanContext.SpanID())
		}
	}
	r.await(float64(size), "messaging_client_consumed_messages_total", `error_type="panic"`)
}

func TestWithoutTracesMessagesAreUnchanged(t *testing.T) {
	r := newRig(t, noop.NewTracerProvider())
	r.Declare("s", 0)
	cfg := producer.Config{Stream: "s"}
	r.tel.Producer(&cfg)
	ctx := trace.ContextWithSpanContext(r.Ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}}))
	r.Must(r.Producer(cfg).SendWait(ctx, superstream.Message{Body: []byte("1")}))
	if p, err := r.Stored("s").All()[0].Properties(); err != nil || len(p.Headers) > 0 {
		t.Errorf("got %+v, %v", p, err)
	}
	r.await(1, "messaging_client_sent_messages_total")
}

func TestATraceInTheAnnotationsGoesOn(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 0)
	const id = "4bf92f3577b34da6a3ce929d0e0e4736"
	java := &superstream.Properties{Annotations: map[string]any{"traceparent": "00-" + id + "-00f067aa0ba902b7-01"}}
	r.Must(r.Producer(producer.Config{Stream: "s"}).SendWait(r.Ctx, superstream.Message{Properties: java}))
	cfg := consumer.Config{Stream: "s"}
	r.tel.Consumer(&cfg)
	r.Read(cfg)
	if got := r.span("process s").Parent().TraceID().String(); got != id {
		t.Errorf("the handler's trace is %s", got)
	}
}

func TestSpansNameTheServerAndRefusalsAreNotSent(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 0)
	r.tel.Cluster(&superstream.Config{URLs: r.Broker.URLs()})
	sending, reading := producer.Config{Stream: "s"}, consumer.Config{Stream: "s"}
	publishing := queue.PublisherConfig{Connection: queue.Connection{URL: r.Broker.AMQPURL()}}
	r.tel.Producer(&sending)
	r.tel.Consumer(&reading)
	r.tel.Publisher(&publishing)
	p := r.Producer(sending)
	q, err := queue.NewPublisher(r.Ctx, publishing)
	r.Must(err)
	defer q.Close(r.Ctx)
	if p.Send(r.Ctx, superstream.Message{Body: make([]byte, 2<<20)}) == nil || q.Send(r.Ctx, queue.Message{}) == nil {
		t.Fatal("a message that cannot be sent was accepted")
	}
	r.Must(p.SendWait(r.Ctx, superstream.Message{}))
	r.Read(reading)
	r.await(3, "messaging_client_operation_duration_seconds_count")
	if sent := r.scrape("messaging_client_sent_messages_total"); sent != 1 {
		t.Errorf("%v messages count as sent", sent)
	}
	for _, name := range []string{"send s", "process s", "send amq.default"} {
		attributes := attribute.NewSet(r.span(name).Attributes()...)
		if host, _ := attributes.Value("server.address"); host.AsString() == "" || !strings.Contains(r.Broker.URL()+r.Broker.AMQPURL(), host.AsString()) {
			t.Errorf("%q has the server %q", name, host.AsString())
		}
	}
}
