package throughput

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
)

const (
	// HeadlinePublish names the scenario that the README quotes.
	HeadlinePublish = "publish/size=100"
	headlineConsume = "consume/size=100"
	addedRoundTrip  = 20 * time.Millisecond
)

// usual is the traffic that each suite varies in one way.
var usual = load{size: 100, partitions: 3}

func init() {
	packed := usual
	packed.subEntries = true
	register(usual.publishing(HeadlinePublish, "headline"))
	register(packed.publishing("publish/sub-entries=none", "headline"))
	register(usual.consuming(headlineConsume, "headline"))
	register(usual.confirming("confirm/rate=1000", 1000, "headline", "latency").aiming(asPrompt))
	register(usual.delivering("end-to-end/rate=20000", 20_000, "latency"))
	register(usual.serving("service/orders", "service"))

	both := func(l load, variant, suite string) {
		register(l.publishing("publish/"+variant, suite))
		register(l.consuming("consume/"+variant, suite))
	}
	for _, size := range []int{100, 1000, 10_000, 100_000} {
		l := usual
		l.size = size
		both(l, fmt.Sprint("size=", size), "size")
	}
	for _, n := range []int{1, 30, 300} {
		l := usual
		l.partitions = n
		both(l, fmt.Sprint("partitions=", n), "partitions")
	}

	far := usual.consuming("consume/rtt=20ms", "rtt")
	far.broker, far.prepare = brokertest.Config{Proxied: true}, func(ctx context.Context, s *rig.Stage) error {
		s.Broker.Node(0).Proxy().SetDelay(addedRoundTrip)
		return usual.fill(ctx, s)
	}
	register(far)
}
