//go:build !race

package telemetry_test

import (
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/warren/warren/superstream"
	"github.com/warren/warren/telemetry"
)

// measureRun returns what the hooks do for one run of messages, confirmed and then handled.
func measureRun(tb testing.TB) func() {
	tb.Helper()
	tel, err := telemetry.New(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))})
	if err != nil {
		tb.Fatal(err)
	}
	var cfg superstream.Config
	tel.Cluster(&cfg)
	return func() {
		cfg.Hooks.Confirmed(superstream.ConfirmEvent{Stream: "s", Partition: "s-0", Messages: 1000, Latency: time.Millisecond})
		cfg.Hooks.Handled(superstream.HandledEvent{Stream: "s", Partition: "s-0", Group: "g", Messages: 1000, Duration: time.Millisecond})
	}
}

func TestAllocationsPerRun(t *testing.T) {
	if got := testing.AllocsPerRun(100, measureRun(t)); got > 0 {
		t.Errorf("the hooks allocate %v times for a run of messages", got)
	}
}

func BenchmarkHooks(b *testing.B) {
	measure := measureRun(b)
	for b.Loop() {
		measure()
	}
}
