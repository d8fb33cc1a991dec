package fakecluster_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/wire"
)

// fault is one thing that can be done to a node of either kind.
type fault struct {
	fake func(*fakecluster.Node)
	real func(*brokertest.Node, context.Context) error
}

var (
	kill   = fault{(*fakecluster.Node).Kill, (*brokertest.Node).Kill}
	start  = fault{(*fakecluster.Node).Start, (*brokertest.Node).Start}
	pause  = fault{(*fakecluster.Node).Pause, (*brokertest.Node).Pause}
	resume = fault{(*fakecluster.Node).Resume, (*brokertest.Node).Resume}
)

func (s subject) do(f fault, nodes ...int) {
	for _, node := range nodes {
		if s.fake != nil {
			f.fake(s.fake.Nodes()[node])
		} else {
			s.must(f.real(s.real.Node(node), s.t.Context()))
		}
	}
}

func (s subject) alarm(on bool) {
	if s.fake != nil {
		s.fake.SetDiskAlarm(on)
	} else {
		s.must(s.real.Node(0).SetDiskAlarm(s.t.Context(), on))
	}
}

func (s subject) restart(stream string) {
	if s.fake != nil {
		s.must(s.fake.RestartStream(stream))
		return
	}
	_, err := s.real.Node(0).Ctl(s.t.Context(), "rabbitmq-streams", "restart_stream", stream)
	s.must(err)
}

// groupTimeout takes the place of the minute for which a group waits for a lost node.
const groupTimeout = 10 * time.Second

// The facts about three nodes are checked in one run, since a real cluster is slow to start.
func TestConformanceUnderFaults(t *testing.T) {
	run := func(s subject) {
		for _, check := range []func(subject){diskAlarm, noMajority, streamRestart, frozenLeader, lostNode} {
			check(s)
		}
	}
	t.Run("fake", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			run(subject{t: t, fake: fakecluster.New(t, fakecluster.Config{Nodes: 3, DisconnectedTimeout: groupTimeout})})
		})
	})
	t.Run("real", func(t *testing.T) {
		run(subject{t: t, real: brokertest.New(t, brokertest.Config{Nodes: 3, GroupTimeout: groupTimeout})})
	})
}

// fresh makes stream "s" anew, led by node 0, with one message that all replicas have.
func fresh(s subject) *client {
	admin, c := s.dial(0, 0), s.dial(0, 0)
	admin.exchange(wire.Request(wire.Delete).Text("s"))
	c.open("p", properties{"queue-leader-locator": "client-local"}, 1)
	testutil.Eventually(s.t, "the replicas", func() bool { return len(c.placement("s").Replicas) == 2 })
	same(c, "leader", c.placement("s").Leader, s.addr(0))
	for node := range 3 {
		replica := s.dial(node, 0)
		testutil.Eventually(s.t, "a replica", func() bool { return replica.stats() == wire.Stats{} })
	}
	return c
}

func diskAlarm(s subject) {
	c, reader := fresh(s), s.dial(0, 0)
	s.alarm(true)
	testutil.Eventually(s.t, "the alarm", func() bool {
		probe := s.dial(0, 0)
		return probe.exchange(declare(0, "", "s")).Code() == wire.PreconditionFailed
	})
	reader.store("g", 1)
	c.send(wire.Begin(nil, wire.Heartbeat)) // A real node reads once more before it stops.
	_ = c.read(200 * time.Millisecond)
	answer := c.held(queryOffset("g", "s"))
	s.alarm(false)
	c.await(answer)
}

// Without a majority the leader has in its memory what is neither confirmed nor delivered.
func noMajority(s subject) {
	c, asker, reader := fresh(s), s.dial(0, 0), s.dial(0, 0)
	reader.ok(subscribe(0, "s", next, 1, nil))
	asker.expect(wire.NoOffset, queryOffset("g", "s"))
	ids := make([]int64, 50_001)
	for i := range ids {
		ids[i] = int64(i + 2)
	}
	s.do(pause, 1, 2)
	c.send(publish(0, nil, ids...))
	testutil.Eventually(s.t, "the sequence", func() bool { return asker.sequence("p") == 50_002 })
	asker.store("g", 5)
	stats := asker.stats()
	same(c, "the leader is ahead of the commit", stats.Last > 0 && stats.Committed == 0, true)
	reader.delivered()
	unread := c.held(wire.Request(wire.StreamStats).Text("s")) // 50,000 are unconfirmed.
	same(c, "confirms", len(c.unread[wire.PublishConfirm]), 0)
	hanging := asker.held(wire.Request(wire.Metadata).Texts([]string{"s"}))
	s.do(resume, 1, 2)
	c.confirmed(len(ids))
	c.await(unread)
	asker.await(hanging)
	same(c, "delivered", reader.delivery().First, 1)
}

func streamRestart(s subject) {
	c, member := fresh(s), s.dial(1, 0)
	member.ok(subscribe(0, "s", next, 0, properties{"single-active-consumer": "true", "name": "g"}))
	member.answer(member.told(0, true))
	s.restart("s")
	same(c, "update", [2]wire.Code{c.await(wire.MetadataUpdate).Code(), member.await(wire.MetadataUpdate).Code()}, [2]wire.Code{6, 6})
	member.expect(wire.SubscriptionNotFound, unsubscribe(0))
	member.none(wire.ConsumerUpdate)
	testutil.Eventually(s.t, "a leader", func() bool { return c.placement("s").Leader != "" })
}

// The others go on without a frozen leader, and a store that was waiting for it is lost.
func frozenLeader(s subject) {
	c := fresh(s)
	c.store("g", 1)
	s.do(pause, 0)
	c.send(wire.Begin(nil, wire.StoreOffset).Text("g").Text("s").Int64(2))
	other := s.dial(1, 0)
	testutil.Eventually(s.t, "a new leader", func() bool {
		return slices.Contains([]string{s.addr(1), s.addr(2)}, other.placement("s").Leader)
	})
	other.store("g", 3)
	s.do(resume, 0)
	c.await(wire.MetadataUpdate)
	c.none(wire.Close)
	testutil.Eventually(s.t, "the node to be back", func() bool { return len(c.placement("s").Replicas) == 2 })
	same(other, "offset", other.ok(queryOffset("g", "s")).Uint64(), 3)
}

// A lost node's streams get new leaders, and its active member keeps its place for a time.
// RabbitMQ 4.2.5 waits out the group's timeout even if a killed node is back sooner.
func lostNode(s subject) {
	owner, standby := fresh(s), s.dial(1, 0)
	member := subscribe(0, "s", next, 0, properties{"single-active-consumer": "true", "name": "h"})
	owner.ok(member)
	owner.answer(owner.told(0, true))
	standby.ok(member)
	killed := time.Now()
	s.do(kill, 0)
	standby.await(wire.MetadataUpdate)
	testutil.Eventually(s.t, "a new leader", func() bool {
		return slices.Contains([]string{s.addr(1), s.addr(2)}, standby.placement("s").Leader) && standby.exchange(member).Code() == wire.OK
	})
	same(standby, "the confirmed sequence", standby.sequence("p"), 1)
	for standby.read(time.Second) == nil {
	}
	standby.exchange(wire.Request(wire.Metadata).Texts(nil))
	same(standby, "activated before the timeout", len(standby.unread[wire.ConsumerUpdate]) > 0 && time.Since(killed) < groupTimeout, false)
	s.do(start, 0)
	standby.told(0, true)
}

// What follows needs a timing that a real cluster cannot be held to, or a minute's wait.

func onThreeNodes(t *testing.T, check func(subject)) {
	synctest.Test(t, func(t *testing.T) { check(subject{t: t, fake: fakecluster.New(t, fakecluster.Config{Nodes: 3})}) })
}

func TestWhatOnlyTheLeaderHadDiesWithIt(t *testing.T) {
	onThreeNodes(t, func(s subject) {
		c, replica := fresh(s), s.dial(1, 0)
		s.fake.Nodes()[1].SetReplicationLag(time.Second)
		s.fake.Nodes()[2].SetReplicationLag(time.Second)
		c.send(publish(0, nil, 2))
		c.store("g", 1)
		same(c, "last chunks", [2]int64{c.stats().Last, replica.stats().Last}, [2]int64{2, 0})
		s.do(kill, 0)
		testutil.Eventually(s.t, "a leader", func() bool { return s.fake.Leader("s") != nil })
		same(replica, "sequence", replica.sequence("p"), 1)
		replica.expect(wire.NoOffset, queryOffset("g", "s"))
	})
}

func TestAGroupWaitsAMinuteForAFrozenNodeThatIsGivenUp(t *testing.T) {
	onThreeNodes(t, func(s subject) {
		standby, owner := fresh(s), s.dial(1, 0)
		member := subscribe(0, "s", next, 0, properties{"single-active-consumer": "true", "name": "g"})
		owner.ok(member)
		owner.answer(owner.told(0, true))
		standby.ok(member)
		began := time.Now()
		s.do(pause, 1)
		same(standby, "replicas", len(standby.placement("s").Replicas), 1)
		same(standby, "given up after", time.Since(began).Truncate(time.Second), 6*time.Second)
		standby.answer(standby.told(0, true))
		same(standby, "activated after", time.Since(began).Truncate(time.Second), 66*time.Second)
		s.do(resume, 1)
		owner.told(0, false)
		standby.told(0, false)
	})
}

func TestEntriesLostWithALeaderStayInTheAllowance(t *testing.T) {
	onThreeNodes(t, func(s subject) {
		c := fresh(s)
		c.ok(declare(1, "", "s"))
		c.send(publish(1, nil, make([]int64, 50_000)...))
		s.restart("s")
		c.await(wire.MetadataUpdate)
		time.Sleep(time.Hour) // virtual time
		c.held(wire.Request(wire.Metadata).Texts(nil))
	})
}

func TestDelayAndCut(t *testing.T) {
	onThreeNodes(t, func(s subject) {
		c := fresh(s)
		s.fake.Nodes()[0].SetDelay(time.Second)
		began := time.Now()
		c.stats()
		same(c, "round trip", time.Since(began), time.Second)
		c.send(publish(0, nil, 2))
		s.fake.Nodes()[0].Cut()
		c.dropped()
		again := s.dial(0, 0)
		same(again, "the sequence without what was under way", again.sequence("p"), 1)
	})
}
