package telemetry

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/queue"
)

const routingKeyKey = attribute.Key("messaging.rabbitmq.destination.routing_key")

// Connection adds hooks that count a queue client's lost connections and its
// reconnects.
func (t *Telemetry) Connection(cfg *queue.Connection) {
	if t == nil {
		return
	}
	previous := cfg.Hooks
	cfg.Hooks.Connected = func(url string, reconnect bool) {
		if reconnect {
			t.reconnects.Add(unscoped, 1, queueNode(url))
		}
		if previous.Connected != nil {
			previous.Connected(url, reconnect)
		}
	}
	cfg.Hooks.Disconnected = func(url string, err error) {
		t.lost.Add(unscoped, 1, queueNode(url))
		if previous.Disconnected != nil {
			previous.Disconnected(url, err)
		}
	}
}

func queueNode(rawURL string) metric.MeasurementOption {
	var address string
	if u, err := url.Parse(rawURL); err == nil {
		address = u.Host
	}
	return node(address, "queue")
}

// Publisher adds middleware that gives each message a span, which ends at its
// result, and counts and times it. The destination is the exchange: routing keys
// can be countless, so only spans have them.
func (t *Telemetry) Publisher(cfg *queue.PublisherConfig) {
	if t == nil {
		return
	}
	server := queueServer(cfg.Connection)
	cfg.Middleware = append(slices.Clip(cfg.Middleware), func(next queue.SendFunc) queue.SendFunc {
		return func(ctx context.Context, m *queue.Message, done func(error)) error {
			at, began := place{destination: cmp.Or(m.Exchange, "amq.default")}, time.Now()
			var span trace.Span
			if t.tracer != nil {
				span = t.startSend(ctx, at, headers(m.Headers), headers(m.Headers), append(describeQueued(m), server...))
			}
			labels := at.labels()
			t.inFlight.Add(unscoped, 1, labels)
			settle := func(left bool, err error) {
				t.inFlight.Add(unscoped, -1, labels)
				t.endSend(span, at, began, left, err)
			}
			err := next(ctx, m, func(err error) {
				settle(true, err)
				done(err)
			})
			if err != nil {
				settle(false, err)
			}
			return err
		}
	})
}

// Reader adds middleware, outside any other, that gives each call of a handler
// a span in its message's trace, and counts and times it.
func (t *Telemetry) Reader(cfg *queue.ReaderConfig) {
	if t == nil {
		return
	}
	server := queueServer(cfg.Connection)
	cfg.Middleware = append([]queue.Middleware{func(next queue.Handler) queue.Handler {
		return func(ctx context.Context, d *queue.Delivery) error {
			at := place{destination: d.Queue}
			var span trace.Span
			if t.tracer != nil {
				ctx, span = t.startProcess(ctx, at, headers(d.Headers), append(describeQueued(&d.Message), server...))
			}
			return t.process(ctx, span, at, 1, func() error { return next(ctx, d) })
		}
	}}, cfg.Middleware...)
}

func describeQueued(m *queue.Message) []attribute.KeyValue {
	return appendText(describe(m.MessageID, m.CorrelationID, m.Body), routingKeyKey, m.RoutingKey)
}
