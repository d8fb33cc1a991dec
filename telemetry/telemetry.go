// Package telemetry reports what Warren does to OpenTelemetry, by its semantic
// conventions for messaging.
//
// Each method of [Telemetry] that takes a configuration adds hooks or middleware
// to it, beside those that it has. Trace context travels in a message's headers,
// so one trace follows the message across queues, shovels and streams. The
// methods fit the fields of shovel.Options that have their names.
//
// # Attributes
//
// The metrics have these attributes. In Prometheus they are labels, with underscores in place of the dots.
//
//   - messaging.destination.name: the stream, the queue that is read, or the exchange that is sent to
//     (amq.default for the default one)
//   - messaging.destination.partition.id: the partition's name
//   - messaging.consumer.group.name: the group
//   - server.address, server.port: the node, on the metrics of connections; the first configured address,
//     on spans
//   - warren.role: control, producer, consumer or queue
//   - warren.change: how a partition changed hands: assigned, revoked (given up in good order) or lost
//   - error.type: on a failure: timeout, canceled, too_large, buffer_full, nacked, unroutable, unconfirmed,
//     access_refused, not_found, closed, unavailable, panic, or another error's Go type
//
// No metric has a key, a routing key or an offset as an attribute, so the number of series does not grow
// with your traffic. OpenTelemetry's SDK keeps 2,000 series of each metric by default. Raise that limit if
// you have many hundreds of partitions.
package telemetry

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/warren/warren/internal/buildinfo"
)

// Config says where telemetry goes. Its zero value uses OpenTelemetry's global
// providers.
type Config struct {
	// MeterProvider gets the metrics.
	MeterProvider metric.MeterProvider
	// TracerProvider gets the spans. With that of package trace/noop, messages
	// are neither changed nor decoded, which costs much less.
	TracerProvider trace.TracerProvider
	// Propagator writes and reads the headers. The default is W3C trace context
	// and baggage, whatever the global propagator is.
	Propagator propagation.TextMapPropagator
}

// Telemetry instruments clusters, producers, consumers and queue clients. One is
// enough for a process, and it is safe for concurrent use. A nil *Telemetry does
// nothing.
type Telemetry struct {
	instruments
	meter      metric.Meter
	tracer     trace.Tracer // nil: no tracing
	propagator propagation.TextMapPropagator
	cluster    clusterAddress
	places     labelCache
}

// New creates the instruments.
func New(cfg Config) (*Telemetry, error) {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	const scope = buildinfo.Module + "/telemetry"
	t := &Telemetry{
		propagator: cfg.Propagator,
		meter:      cfg.MeterProvider.Meter(scope, metric.WithInstrumentationVersion(buildinfo.Version()), metric.WithSchemaURL(semconv.SchemaURL)),
	}
	if _, off := cfg.TracerProvider.(noop.TracerProvider); !off {
		t.tracer = cfg.TracerProvider.Tracer(scope, trace.WithInstrumentationVersion(buildinfo.Version()), trace.WithSchemaURL(semconv.SchemaURL))
	}
	if err := t.create(t.meter); err != nil {
		return nil, fmt.Errorf("create the instruments: %w", err)
	}
	return t, nil
}

// observe has f called at each collection, until stop is called.
func (t *Telemetry) observe(f metric.Callback, gauges ...metric.Observable) (stop func()) {
	// This fails only for another meter's instruments.
	registration, err := t.meter.RegisterCallback(f, gauges...)
	if err != nil {
		otel.Handle(err)
		return func() {}
	}
	return func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}
}

// unscoped is for measurements from hooks, which belong to no trace.
var unscoped = context.Background()

var errPanic = errors.New("the handler panicked")
