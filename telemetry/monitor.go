package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/admin"
)

// ObserveMonitor reports the lag that a monitor's latest look has found, for all of its
// groups, until stop is called. A collection does not touch the broker, so the caller must
// keep looking. A partition that the look could not ask is left out.
func (t *Telemetry) ObserveMonitor(m *admin.Monitor) (stop func()) {
	if t == nil {
		return func() {}
	}
	return t.observe(func(_ context.Context, o metric.Observer) error {
		for _, stream := range m.Latest() {
			for _, group := range stream.Groups {
				for i, p := range stream.Partitions {
					if p.Err == nil {
						labels := place{stream.Name, p.Name, group.Name}.labels()
						o.ObserveInt64(t.lag, group.Partitions[i].Lag, labels)
						o.ObserveInt64(t.overtaken, group.Partitions[i].Lost, labels)
						t.observeState(o, group.Partitions[i].State, labels)
					}
				}
			}
		}
		return nil
	}, t.withLag()...)
}
