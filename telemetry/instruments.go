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
	lag, overtaken                metric.Int64ObservableGauge
	restoring, stateSize          metric.Int64ObservableGauge
	late                          metric.Int64ObservableCounter

	outboxWaiting, outboxActive metric.Int64ObservableGauge
	outboxAge                   metric.Float64ObservableGauge
	unconfirmed, bufferedSize   metric.Int64ObservableUpDownCounter // so that a stream's producers add up
}

// maker turns one of a meter's constructors into one that collects its errors.
func maker[I, O any](errs *[]error, create func(string, ...O) (I, error), more ...O) func(name, unit, about string) I {
	return func(name, unit, about string) I {
		// Every kind of instrument takes these two, which their types cannot say.
		options := []O{any(metric.WithUnit(unit)).(O), any(metric.WithDescription(about)).(O)}
		instrument, err := create(name, append(options, more...)...)
		*errs = append(*errs, err)
		return instrument
	}
}

func (in *instruments) create(m metric.Meter) error {
	var errs []error
	counter, level, observed := maker(&errs, m.Int64Counter), maker(&errs, m.Int64UpDownCounter), maker(&errs, m.Int64ObservableUpDownCounter)
	histogram := maker(&errs, m.Float64Histogram, metric.Float64HistogramOption(metric.WithExplicitBucketBoundaries(secondsBuckets...)))
	*in = instruments{
		sent:            counter("messaging.client.sent.messages", "{message}", "Messages whose sending has a result."),
		sendDuration:    histogram("messaging.client.operation.duration", "s", "Time from the call that sends a message to its result."),
		consumed:        counter("messaging.client.consumed.messages", "{message}", "Messages given to a handler."),
		processDuration: histogram("messaging.process.duration", "s", "Time that a call of a handler takes."),

		connections: level("warren.connections", "{connection}", "Open connections."),
		lost:        counter("warren.connections.lost", "{connection}", "Connections that ended with an error."),
		reconnects:  counter("warren.reconnects", "{reconnect}", "Recoveries of a partition's link, or of a queue client's connection."),

		confirmed:       counter("warren.producer.confirmed", "{message}", "Messages that a partition has stored."),
		confirmDuration: histogram("warren.producer.confirm.duration", "s", "Time from a batch leaving to its confirm."),
		unconfirmed:     observed("warren.producer.unconfirmed", "{message}", "Messages in a producer's buffer."),
		bufferedSize:    observed("warren.producer.buffered", "By", "What those messages take of the buffer."),
		inFlight:        level("warren.publisher.unconfirmed", "{message}", "Messages sent to an exchange that have no result yet."),

		handled:   counter("warren.consumer.handled", "{message}", "Messages that a partition has given to its handler."),
		busy:      maker(&errs, m.Float64Counter)("warren.consumer.busy", "s", "Time that a partition has spent giving messages to its handler."),
		owned:     level("warren.consumer.owned", "{partition}", "1 while this process owns the partition."),
		ownership: counter("warren.consumer.ownership.changes", "{change}", "Partitions assigned, revoked and lost."),
		retries:   counter("warren.consumer.retries", "{retry}", "Failures of a handler that were followed by a retry."),
		lag:       maker(&errs, m.Int64ObservableGauge)("warren.consumer.lag", "{offset}", "Messages in the partition that a group has not committed."),
		overtaken: maker(&errs, m.Int64ObservableGauge)("warren.consumer.lost", "{offset}", "Offsets that retention has removed before a group committed them."),
		committed: maker(&errs, m.Int64Gauge)("warren.consumer.committed_offset", "{offset}", "The offset that this process last stored."),

		restoring: maker(&errs, m.Int64ObservableGauge)("warren.state.restoring", "{partition}", "1 while a partition's owner reads its state back."),
		stateSize: maker(&errs, m.Int64ObservableGauge)("warren.state.size", "By", "Memory that a pipeline's state takes."),
		late:      maker(&errs, m.Int64ObservableCounter)("warren.state.late", "{message}", "Messages that came after their window was closed."),

		outboxWaiting: maker(&errs, m.Int64ObservableGauge)("warren.outbox.waiting", "{message}", "Committed messages that are not yet relayed, up to 100,000."),
		outboxAge:     maker(&errs, m.Float64ObservableGauge)("warren.outbox.age", "s", "How long ago the oldest of those was added."),
		outboxActive:  maker(&errs, m.Int64ObservableGauge)("warren.outbox.active", "{relay}", "1 while some relay holds the lease."),
	}
	return errors.Join(errs...)
}
