package telemetry

import (
	"errors"

	"go.opentelemetry.io/otel/metric"
)

// secondsBuckets are the conventions' boundaries, and finer ones below 5 ms,
// where most confirms are.
var secondsBuckets = []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}

type instruments struct {
	sent, consumed                metric.Int64Counter
	sendDuration, processDuration metric.Float64Histogram
	connections, owned, inFlight  metric.Int64UpDownCounter
	lost, reconnects, ownership   metric.Int64Counter
	confirmed, handled, retries   metric.Int64Counter
	confirmDuration               metric.Float64Histogram
	busy                          metric.Float64Counter
	committed                     metric.Int64Gauge
	lag                           metric.Int64ObservableGauge
	unconfirmed, bufferedSize     metric.Int64ObservableUpDownCounter // so that a stream's producers add up
}

func (in *instruments) create(m metric.Meter) error {
	var errs []error
	counter := func(name, unit, about string) metric.Int64Counter {
		i, err := m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	level := func(name, unit, about string) metric.Int64UpDownCounter {
		i, err := m.Int64UpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	seconds := func(name, about string) metric.Float64Histogram {
		i, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(secondsBuckets...))
		errs = append(errs, err)
		return i
	}
	observed := func(name, unit, about string) metric.Int64ObservableUpDownCounter {
		i, err := m.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return i
	}
	lag, lagErr := m.Int64ObservableGauge("warren.consumer.lag", metric.WithUnit("{offset}"),
		metric.WithDescription("Offsets between a group's stored one and the partition's last message."))
	committed, err := m.Int64Gauge("warren.consumer.committed_offset", metric.WithUnit("{offset}"), metric.WithDescription("The offset that this process last stored."))
	busy, busyErr := m.Float64Counter("warren.consumer.busy", metric.WithUnit("s"), metric.WithDescription("Time that a partition has spent giving messages to its handler."))
	*in = instruments{
		sent:            counter("messaging.client.sent.messages", "{message}", "Messages whose sending has a result."),
		sendDuration:    seconds("messaging.client.operation.duration", "Time from the call that sends a message to its result."),
		consumed:        counter("messaging.client.consumed.messages", "{message}", "Messages given to a handler."),
		processDuration: seconds("messaging.process.duration", "Time that a call of a handler takes."),

		connections: level("warren.connections", "{connection}", "Open connections."),
		lost:        counter("warren.connections.lost", "{connection}", "Connections that ended with an error."),
		reconnects:  counter("warren.reconnects", "{reconnect}", "Recoveries of a partition's link, or of a queue client's connection."),

		confirmed:       counter("warren.producer.confirmed", "{message}", "Messages that a partition has stored."),
		confirmDuration: seconds("warren.producer.confirm.duration", "Time from a batch leaving to its confirm."),
		unconfirmed:     observed("warren.producer.unconfirmed", "{message}", "Messages in a producer's buffer."),
		bufferedSize:    observed("warren.producer.buffered", "By", "What those messages take of the buffer."),
		inFlight:        level("warren.publisher.unconfirmed", "{message}", "Messages sent to an exchange that have no result yet."),

		handled:   counter("warren.consumer.handled", "{message}", "Messages that a partition has given to its handler."),
		busy:      busy,
		owned:     level("warren.consumer.owned", "{partition}", "1 while this process owns the partition."),
		ownership: counter("warren.consumer.ownership.changes", "{change}", "Partitions assigned, revoked and lost."),
		retries:   counter("warren.consumer.retries", "{retry}", "Failures of a handler that were followed by a retry."),
		lag:       lag,
		committed: committed,
	}
	return errors.Join(append(errs, lagErr, busyErr, err)...)
}
