package telemetry

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Producer adds middleware that gives each message a span, which ends at its
// result, and counts and times it. Call it once cfg.Stream is set. It allocates
// for each message; where that is too dear, [Telemetry.Cluster] and
// [Telemetry.ObserveProducer] give rates and latency without it.
func (t *Telemetry) Producer(cfg *producer.Config) {
	if t == nil {
		return
	}
	stream := cfg.Stream
	cfg.Middleware = append(slices.Clip(cfg.Middleware), func(ctx context.Context, msg *superstream.Message) (func(producer.Result), error) {
		began := time.Now()
		var span trace.Span
		if t.tracer != nil {
			span = t.traceMessage(ctx, stream, msg)
		}
		return func(r producer.Result) {
			if span != nil {
				span.SetAttributes(appendText(nil, semconv.MessagingDestinationPartitionIDKey, r.Partition)...)
			}
			t.endSend(span, place{destination: stream, partition: r.Partition}, began, left(r), r.Err)
		}, nil
	})
}

// left reports whether a message was sent to the broker.
func left(r producer.Result) bool {
	if failure, ok := errors.AsType[*producer.SendError](r.Err); ok {
		return failure.MaybeStored || failure.Partition != "" && errors.As(failure, new(*superstream.BrokerError))
	}
	return !r.Duplicate
}

// traceMessage leaves the caller's properties as they are.
func (t *Telemetry) traceMessage(ctx context.Context, stream string, msg *superstream.Message) trace.Span {
	var p superstream.Properties
	if msg.Properties != nil {
		p = *msg.Properties
	}
	h := make(headers, len(p.Headers)+1)
	maps.Copy(h, p.Headers)
	span := t.startSend(ctx, place{destination: stream}, t.carrier(&p), h, append(describe(p.MessageID, p.CorrelationID, msg.Body), t.cluster.server()...))
	if len(h) > 0 {
		p.Headers = h
		msg.Properties = &p
	}
	return span
}

// describe gives a span the attributes of its one message.
func describe(id, correlationID any, body []byte) []attribute.KeyValue {
	details := []attribute.KeyValue{semconv.MessagingMessageBodySize(len(body))}
	details = appendText(details, semconv.MessagingMessageIDKey, idText(id))
	return appendText(details, semconv.MessagingMessageConversationIDKey, idText(correlationID))
}

func idText(id any) string {
	switch id := id.(type) {
	case nil:
		return ""
	case string:
		return id
	case []byte:
		return hex.EncodeToString(id)
	default:
		return fmt.Sprint(id)
	}
}

// ObserveProducer reports the unconfirmed messages and bytes of p, a producer
// for the named stream, at each collection until stop is called.
func (t *Telemetry) ObserveProducer(stream string, p *producer.Producer) (stop func()) {
	if t == nil {
		return func() {}
	}
	return t.observe(func(_ context.Context, o metric.Observer) error {
		for _, s := range p.Status() {
			labels := place{destination: stream, partition: s.Partition}.labels()
			o.ObserveInt64(t.unconfirmed, int64(s.Buffered), labels)
			o.ObserveInt64(t.bufferedSize, int64(s.BufferedBytes), labels)
		}
		return nil
	}, t.unconfirmed, t.bufferedSize)
}
