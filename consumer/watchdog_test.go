package consumer_test

import (
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// The broker can pick a member again while it is stepping down, and not tell it.
func TestAMemberThatComesAndGoesDuringAHandOverLeavesAnOwner(t *testing.T) {
	e := streamtest.Shared(t)
	cfg, g := secondPartition(e, 10), newGate(4)
	first := e.Start(cfg, g.handle)
	<-g.reached
	e.With(superstream.Config{}).Start(cfg, ignore).Stop()
	g.release()
	g.Await(t, 10)
	first.Stop()
	g.Exactly(t, 0, 10)
}

// joinAsOther subscribes to a partition's lock as another client's member does. With an empty sink it
// answers the broker and does nothing else, like a member that the broker has kept by mistake.
func joinAsOther(e *streamtest.Env, partition string, sink conn.Sink) (sub *conn.Subscription) {
	recovery := conn.Recovery{Pool: access.Pool(e.Cluster), Stream: partition, Role: conn.Locking}
	_, err := recovery.Attach(e.Ctx, func(a *conn.Attachment) (err error) {
		properties := map[string]string{"single-active-consumer": "true", "name": "g", "super-stream": "s"}
		sub, err = a.Subscribe(e.Ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, sink)
		return err
	})
	e.Must(err)
	return sub
}

// The broker gives partition 2 to the first of two subscribers, and to the last of three. So Warren's
// coming has the first step down, and the second's going has the broker choose it again, untold.
func TestAnIdlePartitionWhoseHandOverIsLostGetsAnOwner(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	type update struct {
		correlation uint32
		active      bool
	}
	var updates testutil.List[update]
	first := joinAsOther(e, "s-2", conn.Sink{Update: func(sub *conn.Subscription, correlation uint32, active bool) {
		if updates.Add(update{correlation, active}); len(updates.All()) != 2 {
			sub.Answer(correlation)
		}
	}})
	second := joinAsOther(e, "s-2", conn.Sink{})
	r := e.Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
	updates.Wait(t, 2)
	second.Leave(e.Ctx)
	first.Answer(updates.All()[1].correlation)
	testutil.Eventually(t, "the first to be told that it is active", func() bool {
		all := updates.All()
		return all[len(all)-1].active
	})
	r.Stop()
}

func TestAStandbyRejoinsWhenTheOwnerShowsNoLife(t *testing.T) {
	e := streamtest.Shared(t)
	cfg := secondPartition(e, 0)
	cfg.Partitions = []string{"s-1"}
	var log streamtest.Log
	r := e.Start(cfg, log.Handle)
	r.AwaitOwned(1)
	joinAsOther(e, "s-1", conn.Sink{})
	r.AwaitOwned(0)
	e.Fill("s-1", 0, 10)
	testutil.Eventually(t, "the stall to be reported", func() bool { return r.Status()[0].Err != nil })
	log.Await(t, 10)
	r.Stop()
	log.Exactly(t, 0, 10)
}

func TestAStandbyLeavesABusyOwnerAlone(t *testing.T) {
	e := streamtest.Shared(t)
	cfg, g := secondPartition(e, 0), newGate(0)
	cfg.Partitions = []string{"s-1"}
	owner := e.Start(cfg, g.handle)
	owner.AwaitOwned(1)
	standby := e.Start(cfg, ignore)
	e.Fill("s-1", 0, 10)
	node, err := access.Pool(e.Cluster).Control(e.Ctx)
	e.Must(err)
	disturbed, lasts := false, map[int64]bool{}
	testutil.Eventually(t, "three heartbeats, which outlast a standby's patience", func() bool {
		disturbed = disturbed || !standby.Status()[0].Connected || standby.Owned() > 0
		stats, err := node.Stats(e.Ctx, "s-1")
		e.Must(err)
		lasts[stats.Last] = true
		return len(lasts) > 3
	})
	g.release()
	if disturbed {
		t.Error("the standby left the group")
	}
	g.Await(t, 10)
}
