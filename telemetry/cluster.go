package telemetry

import (
	"net"
	"strconv"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/warren/warren/superstream"
)

// Cluster adds hooks that measure connections, reconnects, confirms, handling,
// ownership and commits, for all of the cluster handle's producers and consumers.
// They do no work per message. It also gives their spans the first URL's address, for as
// long as all of the handles that it has seen have the same one.
func (t *Telemetry) Cluster(cfg *superstream.Config) {
	if t == nil {
		return
	}
	t.cluster.add(cfg.URLs)
	h := &cfg.Hooks
	also(&h.Connected, func(e superstream.ConnectionEvent) { t.connections.Add(unscoped, 1, node(e.Address, e.Role)) })
	also(&h.Disconnected, func(e superstream.ConnectionEvent) {
		labels := node(e.Address, e.Role)
		t.connections.Add(unscoped, -1, labels)
		if e.Err != nil {
			t.lost.Add(unscoped, 1, labels)
		}
	})
	also(&h.Recovering, func(e superstream.RecoveryEvent) {
		t.reconnects.Add(unscoped, 1, place{partition: e.Partition}.labels(roleKey.String(e.Role)))
	})
	also(&h.Confirmed, func(e superstream.ConfirmEvent) {
		labels := t.places.labels(place{destination: e.Stream, partition: e.Partition})
		t.confirmed.Add(unscoped, int64(e.Messages), labels.add...)
		t.confirmDuration.Record(unscoped, e.Latency.Seconds(), labels.record...)
	})
	also(&h.Handled, func(e superstream.HandledEvent) {
		labels := t.places.labels(place{e.Stream, e.Partition, e.Group})
		t.handled.Add(unscoped, int64(e.Messages), labels.add...)
		t.busy.Add(unscoped, e.Duration.Seconds(), labels.add...)
	})
	changed := func(change string, by int64) func(superstream.PartitionEvent) {
		return func(e superstream.PartitionEvent) {
			at := place{e.Stream, e.Partition, e.Group}
			t.owned.Add(unscoped, by, at.labels())
			t.ownership.Add(unscoped, 1, at.labels(changeKey.String(change)))
		}
	}
	also(&h.Assigned, changed("assigned", 1))
	also(&h.Revoked, changed("revoked", -1))
	also(&h.Lost, changed("lost", -1))
	also(&h.Retrying, func(e superstream.RetryEvent) {
		t.retries.Add(unscoped, 1, place{destination: e.Stream, partition: e.Partition, group: e.Group}.labels())
	})
	also(&h.Committed, func(e superstream.PartitionEvent) {
		t.committed.Record(unscoped, e.Offset, place{e.Stream, e.Partition, e.Group}.labels())
	})
}

// also makes a hook call f before whatever it called.
func also[E any](hook *func(E), f func(E)) {
	previous := *hook
	*hook = func(e E) {
		f(e)
		if previous != nil {
			previous(e)
		}
	}
}

// node labels a connection to host:port.
func node(address, role string) metric.MeasurementOption {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return place{}.labels(semconv.ServerAddress(address), roleKey.String(role))
	}
	number, _ := strconv.Atoi(port)
	return place{}.labels(semconv.ServerAddress(host), semconv.ServerPort(number), roleKey.String(role))
}
