package telemetry

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/superstream"
)

// headers carry trace context. Some clients write text as bytes.
type headers map[string]any

func (h headers) Get(key string) string {
	switch v := h[key].(type) {
	case string:
		return v
	case []byte:
		return string(v)
	default:
		return ""
	}
}

func (h headers) Set(key, value string) { h[key] = value }
func (h headers) Keys() []string        { return slices.Collect(maps.Keys(h)) }

// carrier returns the part of a stream's message that has its trace context:
// the headers, or else the annotations, where Java's clients put it.
func (t *Telemetry) carrier(p *superstream.Properties) headers {
	if len(p.Annotations) > 0 && !t.carried(p.Headers).IsValid() && t.carried(p.Annotations).IsValid() {
		return p.Annotations
	}
	return p.Headers
}

// carried returns the span that a message's headers name, which may be invalid.
func (t *Telemetry) carried(h headers) trace.SpanContext {
	return trace.SpanContextFromContext(t.propagator.Extract(unscoped, h))
}

// continuing returns the context in which work on a message goes on: that of
// the trace which it carries. A span of another trace in ctx becomes a link.
func (t *Telemetry) continuing(ctx context.Context, h headers) (context.Context, []trace.Link) {
	ambient := trace.SpanContextFromContext(ctx)
	extracted := t.propagator.Extract(ctx, h)
	if !ambient.IsValid() {
		return extracted, nil
	}
	if trace.SpanContextFromContext(extracted).TraceID() == ambient.TraceID() {
		return trace.ContextWithSpan(extracted, trace.SpanFromContext(ctx)), nil
	}
	return extracted, []trace.Link{{SpanContext: ambient}}
}

func (t *Telemetry) start(ctx context.Context, o operation, kind trace.SpanKind, at place, links []trace.Link, details []attribute.KeyValue) (context.Context, trace.Span) {
	name := strings.ToValidUTF8(o[0].Value.AsString()+" "+at.destination, "\uFFFD")
	return t.tracer.Start(ctx, name, trace.WithSpanKind(kind), trace.WithLinks(links...), trace.WithAttributes(append(at.attributes(o...), details...)...))
}

// startSend starts the span of a message that came with carried, and writes its context to h.
func (t *Telemetry) startSend(ctx context.Context, at place, carried, h headers, details []attribute.KeyValue) trace.Span {
	ctx, links := t.continuing(ctx, carried)
	ctx, span := t.start(ctx, sending, trace.SpanKindProducer, at, links, details)
	t.propagator.Inject(ctx, h)
	return span
}

// endSend records a message's result. Without tracing, span is nil. The
// conventions forbid counting a message that never left for the broker.
func (t *Telemetry) endSend(span trace.Span, at place, began time.Time, left bool, err error) {
	ctx, labels := unscoped, at.labels(sending.ending(err)...)
	if span != nil {
		ctx = trace.ContextWithSpan(ctx, span) // for exemplars
		defer end(span, err)
	}
	if left {
		t.sent.Add(ctx, 1, labels)
	}
	t.sendDuration.Record(ctx, time.Since(began).Seconds(), labels)
}

// startProcess starts the span of a handler that has one message.
func (t *Telemetry) startProcess(ctx context.Context, at place, h headers, details []attribute.KeyValue) (context.Context, trace.Span) {
	ctx, links := t.continuing(ctx, h)
	return t.start(ctx, processing, trace.SpanKindConsumer, at, links, details)
}

// process measures a call of a handler, and ends its span, if that is not nil.
func (t *Telemetry) process(ctx context.Context, span trace.Span, at place, messages int, handle func() error) (err error) {
	began := time.Now()
	err = errPanic // unless handle returns
	defer func() {
		labels := at.labels(processing.ending(err)...)
		t.consumed.Add(ctx, int64(messages), labels)
		t.processDuration.Record(ctx, time.Since(began).Seconds(), labels)
		if span != nil {
			end(span, err)
		}
	}()
	return handle()
}

func end(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
	span.End()
}
