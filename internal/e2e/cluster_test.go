package e2e

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// TestCluster has the cases that need three nodes. Their groups wait only 5 s for a
// lost node's members, as operators may set it; the chaos run has the default.
func TestCluster(t *testing.T) {
	b := brokertest.New(t, brokertest.Config{Nodes: 3, GroupTimeout: 5 * time.Second})
	for _, c := range []struct {
		name string
		run  func(*streamtest.Env)
	}{
		{"a load balancer", balancer},
		{"a balancer that never picks the node", lopsidedBalancer},
		{"what no follower has is not called stored", uncommitted},
		{"a leader moves and a replica comes and goes", moves},
		{"a leader is killed during a hand-over", killed},
		{"all nodes restart in turn", rollingRestart},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := streamtest.On(t, b)
			e.Declare("s", 3)
			c.run(e)
			e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
		})
	}
}

func placement(e *streamtest.Env, index int) (p topology.Partition) {
	testutil.Eventually(e.T, "a leader and two replicas", func() bool {
		s, err := topology.Discover(e.Ctx, e.Cluster, "s")
		if err == nil {
			p = s.Partitions[index]
		}
		return err == nil && p.Leader != "" && len(p.Replicas) == 2
	})
	return p
}

func throughBalancer(e *streamtest.Env, timeout time.Duration, nodes ...*brokertest.Node) (*streamtest.Env, *brokertest.Proxy) {
	var targets []string
	for _, n := range nodes {
		targets = append(targets, n.Addr())
	}
	proxy, err := brokertest.NewProxy(targets...)
	e.Must(err)
	e.T.Cleanup(func() { _ = proxy.Close() })
	return e.With(superstream.Config{URLs: []string{proxy.URL(e.Broker.URL())}, LoadBalancer: true, Timeout: timeout}), proxy
}

func balancer(e *streamtest.Env) {
	behind, proxy := throughBalancer(e, 0, e.Broker.Nodes()...)
	behind.Fill("s", 0, 3000)
	behind.Read(consumer.Config{Stream: "s", Group: "g"}).Exactly(e.T, 0, 3000)
	if proxy.Bytes(brokertest.ToServer) < 3000*20 || proxy.Bytes(brokertest.ToClient) < 3000*20 {
		e.T.Error("the messages did not pass through the balancer")
	}
}

func lopsidedBalancer(e *streamtest.Env) {
	leader := placement(e, 0).Leader
	behind, proxy := throughBalancer(e, 3*time.Second, e.Broker.NodeAt(placement(e, 0).Replicas[0]))
	_, err := producer.New(e.Ctx, behind.Cluster, producer.Config{Stream: "s-0"})
	streamtest.Fails(e.T, err, superstream.ErrUnavailable, leader, "balancer")
	testutil.Eventually(e.T, "all but the control connection to close", func() bool { return proxy.Links() == 1 })
}

// traffic is a producer and a consumer without a group, which must come through
// any fault with every message once.
type traffic struct {
	*streamtest.Env
	log        streamtest.Log
	reader     *streamtest.Running
	stop       func() int
	recovering sync.Map // the partitions whose producer lost its link
}

func startTraffic(e *streamtest.Env) *traffic {
	tr := new(traffic)
	tr.Env = e.With(superstream.Config{Hooks: superstream.Hooks{Recovering: func(r superstream.RecoveryEvent) {
		if r.Role == "producer" {
			tr.recovering.Store(r.Partition, true)
		}
	}}})
	tr.reader = tr.Start(consumer.Config{Stream: "s"}, tr.log.Handle)
	p := tr.Producer(producer.Config{Stream: "s"})
	tr.stop = tr.Flow(p, 500)
	e.T.Cleanup(func() {
		if e.T.Failed() {
			e.T.Logf("the producer has %+v", p.Status())
		}
	})
	tr.flows(&tr.log)
	return tr
}

// flows waits until each partition has delivered a message that was stored after the call.
func (tr *traffic) flows(log *streamtest.Log) {
	tr.T.Helper()
	since, seen := time.Now(), log.Len()
	waiting := []string{"s-0", "s-1", "s-2"}
	testutil.Eventually(tr.T, "traffic on every partition", func() bool {
		if tr.reader.Ended() {
			tr.T.Fatalf("the consumer has ended: %v", tr.reader.Wait())
		}
		for _, d := range log.All()[seen:] {
			seen++
			if d.Timestamp.After(since) {
				waiting = slices.DeleteFunc(waiting, func(name string) bool { return name == d.Partition })
			}
		}
		return len(waiting) == 0
	})
}

func (tr *traffic) finish() (n int) {
	tr.T.Helper()
	n = tr.stop()
	tr.log.Await(tr.T, n)
	tr.log.Exactly(tr.T, 0, n)
	return n
}

func moves(e *streamtest.Env) {
	before, tr := placement(e, 0), startTraffic(e)
	ctl := func(args ...string) {
		_, err := e.Broker.Node(0).Ctl(e.Ctx, "rabbitmq-streams", args...)
		e.Must(err)
		tr.flows(&tr.log)
	}
	ctl("delete_replica", "s-0", e.Broker.NodeAt(before.Leader).Name())
	ctl("add_replica", "s-0", e.Broker.NodeAt(before.Leader).Name())
	after := placement(e, 0)
	ctl("delete_replica", "s-0", e.Broker.NodeAt(after.Replicas[0]).Name())
	tr.finish()
	if _, lost := tr.recovering.Load("s-0"); !lost || after.Leader == before.Leader {
		e.T.Error("the leader did not move")
	}
	tr.recovering.Range(func(partition, _ any) bool {
		if partition != "s-0" {
			e.T.Errorf("%s was disturbed too", partition)
		}
		return true
	})
}

func killed(e *streamtest.Env) {
	victim := e.Broker.NodeAt(placement(e, 1).Leader)
	tr := startTraffic(e)
	var (
		group   streamtest.Log
		busy    = make(chan struct{})
		once    sync.Once
		release = make(chan struct{})
		cfg     = consumer.Config{Stream: "s", Group: "g"}
	)
	first := e.Start(cfg, func(ctx context.Context, d *superstream.Delivery) error {
		if d.Partition == "s-1" {
			once.Do(func() { close(busy); <-release })
		}
		return group.Handle(ctx, d)
	})
	<-busy
	second := e.With(superstream.Config{}).Start(cfg, group.Handle) // s-1 is due to move to it.
	err := victim.Kill(e.Ctx)
	close(release)
	e.Must(err)
	tr.flows(&tr.log)
	tr.flows(&group)
	e.Must(victim.Start(e.Ctx))
	group.Await(e.T, tr.finish())
	testutil.Eventually(e.T, "one owner for each partition", func() bool { return first.Owned()+second.Owned() == 3 })
	first.Cancel()
	second.Cancel()
	e.Must(errors.Join(first.Wait(), second.Wait()))
}

func rollingRestart(e *streamtest.Env) {
	tr := startTraffic(e)
	var group streamtest.Log
	cfg := consumer.Config{Stream: "s", Group: "g"}
	first, second := e.Start(cfg, group.Handle), e.With(superstream.Config{}).Start(cfg, group.Handle)
	for _, node := range e.Broker.Nodes() {
		for i := range 3 {
			placement(e, i)
		}
		e.Must(node.Stop(e.Ctx))
		tr.flows(&tr.log)
		e.Must(node.Start(e.Ctx))
	}
	tr.flows(&group)
	group.Await(e.T, tr.finish())
	first.Stop()
	second.Stop()
}
