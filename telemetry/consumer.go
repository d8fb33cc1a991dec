package telemetry

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

const (
	offsetKey = attribute.Key("warren.offset")
	// maxLinks is how many of a batch's messages are decoded for their trace
	// context. It is the number of links that the SDK keeps by default.
	maxLinks = 128
	// lagTimeout keeps a broker that does not answer from holding up a collection.
	lagTimeout = 3 * time.Second
)

// Consumer adds middleware, outside any other, that gives each call of a handler
// a span, and counts and times it. One message's span is in that message's
// trace; a batch's links to those of its messages. Call it once cfg.Stream and
// cfg.Group are set. It allocates for each call; where that is too dear,
// [Telemetry.Cluster] gives rates and handling time without it.
func (t *Telemetry) Consumer(cfg *consumer.Config) {
	if t == nil {
		return
	}
	stream, group := cfg.Stream, cfg.Group
	cfg.Middleware = append([]consumer.Middleware{func(next consumer.BatchHandler) consumer.BatchHandler {
		return func(ctx context.Context, batch []superstream.Delivery) error {
			at := place{stream, batch[0].Partition, group}
			if batch[len(batch)-1].Partition != at.partition { // A sink's batch is of no one partition.
				at.partition = ""
			}
			var span trace.Span
			if t.tracer != nil {
				ctx, span = t.traceBatch(ctx, at, batch)
			}
			return t.process(ctx, span, at, len(batch), func() error { return next(ctx, batch) })
		}
	}}, cfg.Middleware...)
}

func (t *Telemetry) traceBatch(ctx context.Context, at place, batch []superstream.Delivery) (context.Context, trace.Span) {
	details := append(t.cluster.server(), offsetKey.Int64(batch[0].Offset))
	if len(batch) == 1 {
		p := propertiesOf(&batch[0])
		return t.startProcess(ctx, at, t.carrier(p), append(describe(p.MessageID, p.CorrelationID, batch[0].Body), details...))
	}
	var links []trace.Link
	for i := range min(len(batch), maxLinks) {
		if sent := t.carried(t.carrier(propertiesOf(&batch[i]))); sent.IsValid() {
			links = append(links, trace.Link{SpanContext: sent})
		}
	}
	return t.start(ctx, processing, trace.SpanKindConsumer, at, links, append(details, semconv.MessagingBatchMessageCount(len(batch))))
}

// propertiesOf leaves it to the handler to judge properties that do not decode.
func propertiesOf(d *superstream.Delivery) *superstream.Properties {
	if p, err := d.Properties(); err == nil {
		return p
	}
	return new(superstream.Properties)
}

// ObserveLag asks the broker for a group's lag at each collection, until stop
// is called. The group need not be running. It uses cfg as [consumer.Lag] does.
// A look that fails goes to OpenTelemetry's error handler, and costs only this
// metric.
func (t *Telemetry) ObserveLag(cluster *superstream.Cluster, cfg consumer.Config) (stop func()) {
	if t == nil {
		return func() {}
	}
	return t.observe(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, lagTimeout)
		defer cancel()
		lags, err := consumer.Lag(ctx, cluster, cfg)
		if err != nil { // Returned, it would make an exporter drop every metric.
			otel.Handle(fmt.Errorf("read the lag of group %q on %q: %w", cfg.Group, cfg.Stream, err))
		}
		for _, l := range lags {
			labels := place{cfg.Stream, l.Partition, cfg.Group}.labels()
			o.ObserveInt64(t.lag, l.Lag, labels)
			o.ObserveInt64(t.overtaken, l.Lost, labels)
			t.observeState(o, l.State, labels)
		}
		return nil
	}, t.withLag()...)
}
