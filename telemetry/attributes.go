package telemetry

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

const (
	systemKey = attribute.Key("messaging.system")
	roleKey   = attribute.Key("warren.role")
	changeKey = attribute.Key("warren.change")
)

// place is where an operation happens. Its parts are few, unlike keys and
// offsets, so they can label metrics. Empty ones are left out.
type place struct{ destination, partition, group string }

func (p place) attributes(more ...attribute.KeyValue) []attribute.KeyValue {
	all := append(make([]attribute.KeyValue, 0, 8), systemKey.String("rabbitmq"))
	all = appendText(all, semconv.MessagingDestinationNameKey, p.destination)
	all = appendText(all, semconv.MessagingDestinationPartitionIDKey, p.partition)
	all = appendText(all, semconv.MessagingConsumerGroupNameKey, p.group)
	return append(all, more...)
}

func (p place) labels(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(p.attributes(more...)...))
}

// appendText mends text that is not UTF-8, for which an exporter would drop its
// whole batch.
func appendText(all []attribute.KeyValue, key attribute.Key, text string) []attribute.KeyValue {
	if text == "" {
		return all
	}
	return append(all, key.String(strings.ToValidUTF8(text, "\uFFFD")))
}

// An operation is the attributes that name it.
type operation []attribute.KeyValue

var (
	sending    = operation{semconv.MessagingOperationName("send"), semconv.MessagingOperationTypeSend}
	processing = operation{semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess}
)

// ending returns the operation's attributes with those of its result.
func (o operation) ending(err error) []attribute.KeyValue {
	if err == nil {
		return o
	}
	return append(slices.Clip(o), errorType(err))
}

// errorKinds are tried in order, since an error can be of several.
var errorKinds = []struct {
	name  string
	kinds []error
}{
	{"panic", []error{errPanic}},
	{"timeout", []error{producer.ErrTimeout, context.DeadlineExceeded}},
	{"canceled", []error{context.Canceled}},
	{"too_large", []error{producer.ErrTooLarge}},
	{"buffer_full", []error{producer.ErrBufferFull}},
	{"nacked", []error{queue.ErrNacked}},
	{"unroutable", []error{partition.ErrUnroutable, queue.ErrUnroutable}},
	{"unconfirmed", []error{queue.ErrUnconfirmed}},
	{"access_refused", []error{superstream.ErrAuth, superstream.ErrAccessRefused, queue.ErrAccessRefused}},
	{"not_found", []error{superstream.ErrNotFound, queue.ErrNotFound}},
	{"closed", []error{superstream.ErrClosed, queue.ErrClosed}},
	{"unavailable", []error{superstream.ErrUnavailable, queue.ErrDisconnected}},
}

// errorType names the kind of one of Warren's errors, and the Go type of others.
func errorType(err error) attribute.KeyValue {
	for _, k := range errorKinds {
		if slices.ContainsFunc(k.kinds, func(kind error) bool { return errors.Is(err, kind) }) {
			return semconv.ErrorTypeKey.String(k.name)
		}
	}
	return semconv.ErrorType(err)
}
