package shovels

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/shovel"
)

// watchShovels sets the health check, and reports each shovel's status as metrics.
func (a *app) watchShovels(m *shovel.Manager) error {
	a.Healthy(func() (err error) {
		for _, s := range m.Status() {
			err = errors.Join(err, cli.Ailment(s))
		}
		return err
	})
	each := func(value func(shovel.Status) int64) metric.Int64ObservableOption {
		return metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for _, s := range m.Status() {
				o.Observe(value(s), metric.WithAttributes(attribute.String("shovel", s.Name), attribute.String("vhost", s.VHost)))
			}
			return nil
		})
	}
	_, forwarded := a.Meter.Int64ObservableCounter("warren.shovel.forwarded", metric.WithDescription("Messages moved, repeats included"),
		each(func(s shovel.Status) int64 { return s.Forwarded }))
	_, pending := a.Meter.Int64ObservableGauge("warren.shovel.pending", metric.WithDescription("Messages in transit"),
		each(func(s shovel.Status) int64 { return s.Pending }))
	_, held := a.Meter.Int64ObservableGauge("warren.shovel.held", metric.WithDescription("Messages that the destination refused, and that stay at the source"),
		each(func(s shovel.Status) int64 { return s.Held }))
	_, running := a.Meter.Int64ObservableGauge("warren.shovel.running", metric.WithDescription("1 while the shovel is running, else 0"),
		each(func(s shovel.Status) int64 {
			if s.State == shovel.Running {
				return 1
			}
			return 0
		}))
	return errors.Join(forwarded, pending, held, running)
}
