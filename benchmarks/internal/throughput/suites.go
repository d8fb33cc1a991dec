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
	idleRate        = 1000
	addedRoundTrip  = 20 * time.Millisecond
)

// usual is the traffic that each suite varies in one way.
var usual = load{size: 100, partitions: 3, senders: 1}

func init() {
	registerHeadline()
	registerShapes()
	registerLinks()
}

func registerHeadline() {
	packed := usual
	packed.compression = "none"
	register(usual.publishing(HeadlinePublish, "headline"))
	register(packed.publishing("publish/sub-entries=none", "headline"))
	register(usual.consuming(headlineConsume, "headline"))
	register(usual.confirming("confirm/rate=1000", idleRate, "headline", "latency").aiming(asPrompt))
	register(usual.confirming("confirm/rate=half-peer", halfPeer, "latency").aiming(asPrompt))
	register(usual.serving("service/orders", "service"))
}

func registerShapes() {
	both := func(l load, variant, suite string) {
		register(l.publishing("publish/"+variant, suite))
		register(l.consuming("consume/"+variant, suite))
	}
	for _, size := range []int{10, 100, 1000, 10_000, 100_000} {
		l := usual
		l.size = size
		both(l, fmt.Sprint("size=", size), "size")
	}
	for _, n := range []int{1, 3, 30, 300} {
		l := usual
		l.partitions = n
		both(l, fmt.Sprint("partitions=", n), "partitions")
	}
	for _, compression := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		l := usual
		l.compression = compression
		both(l, "sub-entries="+compression, "compression")
	}
	for _, n := range []int{1, 4, 16, 64, 256} {
		l := usual
		l.senders = n
		register(l.publishing(fmt.Sprint("publish/senders=", n), "senders"))
		l.wait = true
		register(l.publishing(fmt.Sprint("send-wait/senders=", n), "send-wait"))
	}
	grouped := usual
	grouped.group = true
	register(grouped.consuming("consume/group=on", "groups"))
	for _, rate := range []int{idleRate, 20_000, 100_000} {
		register(usual.delivering(fmt.Sprint("end-to-end/rate=", rate), rate, "latency"))
	}
}

// registerLinks repeats the usual traffic over other kinds of link.
func registerLinks() {
	for _, link := range []struct {
		variant, suite string
		broker         brokertest.Config
		arrange        func(*rig.Stage)
	}{
		{"tls=on", "tls", brokertest.Config{}, func(s *rig.Stage) { s.URLs = []string{s.Broker.TLSURL()} }},
		{"rtt=20ms", "rtt", brokertest.Config{Proxied: true}, func(s *rig.Stage) { s.Broker.Node(0).Proxy().SetDelay(addedRoundTrip) }},
		{"nodes=3", "cluster", brokertest.Config{Nodes: 3}, func(*rig.Stage) {}},
	} {
		for _, s := range []*Scenario{
			usual.publishing("publish/"+link.variant, link.suite),
			usual.consuming("consume/"+link.variant, link.suite),
			usual.delivering("end-to-end/"+link.variant, idleRate, link.suite),
		} {
			prepare := s.prepare
			s.broker, s.needsOwnBroker = link.broker, true
			s.prepare = func(ctx context.Context, st *rig.Stage) error {
				link.arrange(st)
				if prepare == nil {
					return nil
				}
				return prepare(ctx, st)
			}
			register(s)
		}
	}
}
