package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/topology"
)

// frozenReplica freezes one of a plain stream's replicas under readers, of which some are on it,
// and gives the time until all of them have a new producer's messages.
func frozenReplica(e *streamtest.Env, freeze func(addr string)) time.Duration {
	e.Declare("s", 0)
	var (
		logs    [12]streamtest.Log
		replica string
	)
	testutil.Eventually(e.T, "two replicas", func() bool {
		s, err := topology.Discover(e.Ctx, e.Cluster, "s")
		if err == nil && len(s.Partitions[0].Replicas) == 2 {
			replica = s.Partitions[0].Replicas[0]
		}
		return replica != ""
	})
	e.Fill("s", 0, 10)
	for i := range logs {
		cfg := consumer.Config{Stream: "s"}
		if i%2 == 1 {
			cfg.Group = string(rune('a' + i))
		}
		e.Start(cfg, logs[i].Handle)
	}
	for i := range logs {
		logs[i].Await(e.T, 10)
	}
	freeze(replica)
	began := time.Now()
	p := e.Producer(producer.Config{Stream: "s"})
	e.Send(p, 10, 20)
	e.Must(p.Close(e.Ctx))
	for i := range logs {
		logs[i].Await(e.T, 20)
		logs[i].Exactly(e.T, 0, 20)
	}
	return time.Since(began)
}

func TestReadersLeaveAFrozenReplicaOnTheFake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{Nodes: 3, GiveUpAfter: time.Minute}))
		took := frozenReplica(e, func(addr string) {
			for _, node := range e.Fake.Nodes() {
				if node.Addr() == addr {
					node.Pause()
					t.Cleanup(node.Resume)
				}
			}
		})
		if took > 15*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}

// The cluster never gives the node up while the test waits.
func TestReadersLeaveAFrozenReplica(t *testing.T) {
	if !testutil.Full() {
		t.Skip("it needs a cluster of its own: set WARREN_TEST_FULL=1")
	}
	e := streamtest.On(t, brokertest.New(t, brokertest.Config{Nodes: 3, Conf: []string{"net_ticktime = 120"}}))
	t.Log("it took ", frozenReplica(e, func(addr string) {
		node := e.Broker.NodeAt(addr)
		e.Must(node.Pause(e.Ctx))
		t.Cleanup(func() { _ = node.Resume(context.WithoutCancel(e.Ctx)) })
	}))
}
