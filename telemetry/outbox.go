package telemetry

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/internal/outbox"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Outbox returns middleware for the pgoutbox.Config of a stream. It gives each message that is
// added a span, and stores its context in the message, so that the consumer's span joins the
// trace of the caller of Add. The relay's confirms are counted by [Telemetry.Cluster].
func (t *Telemetry) Outbox(stream string) producer.Middleware {
	return func(ctx context.Context, msg *superstream.Message) (func(producer.Result), error) {
		if t == nil || t.tracer == nil {
			return nil, nil
		}
		span := t.traceMessage(ctx, stream, msg)
		return func(r producer.Result) { end(span, r.Err) }, nil
	}
}

// ObserveOutbox asks a *pgoutbox.Outbox for its status at each collection, until stop is called.
// A look that fails goes to OpenTelemetry's error handler, and costs only these metrics.
func (t *Telemetry) ObserveOutbox(o interface {
	Status(context.Context) (outbox.Status, error)
}) (stop func()) {
	if t == nil {
		return func() {}
	}
	return t.observe(func(ctx context.Context, observer metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, lagTimeout)
		defer cancel()
		s, err := o.Status(ctx)
		if err != nil {
			otel.Handle(fmt.Errorf("read the status of the outbox for %q: %w", s.Stream, err))
			return nil
		}
		labels, active := place{destination: s.Stream}.labels(), int64(0)
		if s.Active {
			active = 1
		}
		observer.ObserveInt64(t.outboxWaiting, s.Waiting, labels)
		observer.ObserveFloat64(t.outboxAge, s.Age.Seconds(), labels)
		observer.ObserveInt64(t.outboxActive, active, labels)
		return nil
	}, t.outboxWaiting, t.outboxAge, t.outboxActive)
}
