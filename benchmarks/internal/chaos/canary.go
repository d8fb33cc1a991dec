package chaos

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
)

const (
	probeInterval = workload.BurstInterval
	// probeTimeout is how long the probe stays with a link that does not answer.
	probeTimeout = 400 * time.Millisecond
)

// A canary is a partition's probe: it finds the earliest moment at which that takes
// messages. It publishes to the leader every 20 ms, by the route that clients use.
// While that fails it asks every node, each on its own so that a frozen one delays
// no other, whether it has become the leader.
type canary struct {
	target    raw.Target
	stream    string
	record    func(ledger.Kind)
	confirmed atomic.Int64 // when, in Unix nanoseconds
}

func (p *canary) healthy() bool {
	return time.Since(time.Unix(0, p.confirmed.Load())) < 3*probeInterval
}

func (p *canary) run(ctx context.Context, nodes []string) {
	var all sync.WaitGroup
	for _, addr := range nodes {
		all.Go(func() {
			for rig.Sleep(ctx, probeInterval) == nil {
				if !p.healthy() {
					p.visit(ctx, addr)
				}
			}
		})
	}
	all.Wait()
}

// visit uses one connection until it fails.
func (p *canary) visit(ctx context.Context, addr string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(probeTimeout, cancel)
	defer watchdog.Stop()
	next := func() bool {
		watchdog.Reset(probeInterval + probeTimeout)
		return rig.Sleep(ctx, probeInterval) == nil
	}
	c, err := p.target.Dial(ctx, addr)
	if err != nil {
		return
	}
	defer c.Close()
	for {
		if !p.healthy() {
			leaders, err := c.Leaders(p.stream)
			if err != nil {
				return
			}
			if leaders[p.stream] == addr {
				break
			}
		}
		if !next() {
			return
		}
	}
	body := workload.Body(workload.Probe, ledger.Message{})
	if c.DeclarePublisher(0, p.stream) != nil || c.PublishOne(0, body) != nil {
		return
	}
	p.record(ledger.ProbeUp)
	defer p.record(ledger.ProbeDown)
	for ok := true; ok; ok = next() && c.PublishOne(0, body) == nil {
		p.confirmed.Store(time.Now().UnixNano())
	}
}
