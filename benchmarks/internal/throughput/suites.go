package throughput

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
)

const (
	// HeadlinePublish names the scenario that the README quotes.
	HeadlinePublish = "publish/size=100"
	idleRate        = 1000
	addedRoundTrip  = 20 * time.Millisecond
)

// usual is the traffic that each suite varies in one way.
var usual = load{size: 100, partitions: 3, senders: 1}

func faster(than string, times float64) func(report.Result) bool {
	return func(r report.Result) bool { return r.Ratio(than, report.Rate) >= times }
}

// allocatesUnder is a target on allocations per message. Setting up allocates a
// little, so "none" is under 0.01.
func allocatesUnder(contender string, limit float64) target {
	return target{fmt.Sprintf("%s makes under %v allocations a message", contender, limit), func(r report.Result) bool {
		return r.Median(contender, report.Allocs) < limit
	}}
}

var (
	tenthOfCPU = target{"at most a tenth of the peer's CPU", func(r report.Result) bool { return r.Ratio(rig.NamePeer, report.CPU) <= 0.1 }}
	asPrompt   = target{"p50 and p99 no worse than the peer's", func(r report.Result) bool {
		return r.Ratio(rig.NamePeer, report.P50) <= 1 && r.Ratio(rig.NamePeer, report.P99) <= 1
	}}
)

func (s *Scenario) aiming(targets ...target) *Scenario {
	s.targets = targets
	return s
}

func init() {
	registerTargets()
	registerShapes()
	registerLinks()
}

func registerTargets() {
	packed, large := usual, usual
	packed.compression, large.size = "none", 1000
	for _, s := range []*Scenario{
		usual.publishing(HeadlinePublish, "headline").aiming(
			target{"3x the peer, or 90% of the ceiling", func(r report.Result) bool { return faster(rig.NamePeer, 3)(r) || faster(rig.NameCeiling, 0.9)(r) }},
			tenthOfCPU, allocatesUnder(rig.NameWarren, 0.01)),
		packed.publishing("publish/sub-entries=none", "headline").aiming(target{"10x the peer", faster(rig.NamePeer, 10)}),
		usual.consuming("consume/size=100", "headline").aiming(
			target{"10x the peer", faster(rig.NamePeer, 10)}, tenthOfCPU, allocatesUnder(rig.NameWarren, 0.1), allocatesUnder(rig.NameReuse, 0.01)),
		usual.confirming("confirm/rate=1000", idleRate, "headline", "latency").aiming(asPrompt),
		usual.confirming("confirm/rate=half-peer", halfPeer, "latency").aiming(asPrompt),
		large.publishing("publish/size=1000").aiming(target{"90% of the ceiling", faster(rig.NameCeiling, 0.9)}),
		large.consuming("consume/size=1000").aiming(target{"75% of the ceiling", faster(rig.NameCeiling, 0.75)}),
	} {
		s.Suites = append(s.Suites, "targets")
		register(s)
	}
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
