//go:build !race

package consumer_test

import (
	"context"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/streamtest"
)

func TestAllocationsPerMessage(t *testing.T) {
	e := streamtest.On(t, brokertest.Shared(t))
	const n = 500_000
	e.Declare("s", 3)
	e.Fill("s", 0, n)
	for reuse, limit := range map[bool]float64{true: 0.01, false: 0.1} {
		c := e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true, ReuseBuffers: reuse})
		got := testing.AllocsPerRun(1, func() { e.Must(c.Run(e.Ctx, func(context.Context, *delivery) error { return nil })) }) / n
		t.Logf("%.4f allocations per message with ReuseBuffers %v, set-up included", got, reuse)
		if got > limit {
			t.Errorf("the limit is %v", limit)
		}
	}
}
