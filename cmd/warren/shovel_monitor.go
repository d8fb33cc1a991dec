package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren/shovel"
)

// stallLimit is how long a healthy shovel may have messages in transit with none
// arriving.
const stallLimit = 30 * time.Second

// ailment says why a shovel that should be moving messages is not, or is nil.
func ailment(s shovel.Status) error {
	switch waited := time.Since(s.WaitingSince); {
	case s.State == shovel.Stopped:
	case s.State != shovel.Running || s.Held > 0:
		return fmt.Errorf("shovel %q is %s and holds %d: %s", s.Name, s.State, s.Held, s.Error)
	case s.Pending > 0 && waited > stallLimit:
		return fmt.Errorf("shovel %q has %d in transit, and its destination has confirmed none for %v", s.Name, s.Pending, waited.Round(time.Second))
	}
	return nil
}

// watchShovels sets the health check, and reports each shovel's status as metrics.
func (a *app) watchShovels(m *shovel.Manager) error {
	a.healthy(func() (err error) {
		for _, s := range m.Status() {
			err = errors.Join(err, ailment(s))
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
	_, forwarded := a.meter.Int64ObservableCounter("warren.shovel.forwarded", metric.WithDescription("Messages moved, repeats included"),
		each(func(s shovel.Status) int64 { return s.Forwarded }))
	_, pending := a.meter.Int64ObservableGauge("warren.shovel.pending", metric.WithDescription("Messages in transit"),
		each(func(s shovel.Status) int64 { return s.Pending }))
	_, held := a.meter.Int64ObservableGauge("warren.shovel.held", metric.WithDescription("Messages that the destination refused, and that stay at the source"),
		each(func(s shovel.Status) int64 { return s.Held }))
	_, running := a.meter.Int64ObservableGauge("warren.shovel.running", metric.WithDescription("1 while the shovel is running, else 0"),
		each(func(s shovel.Status) int64 {
			if s.State == shovel.Running {
				return 1
			}
			return 0
		}))
	return errors.Join(forwarded, pending, held, running)
}
