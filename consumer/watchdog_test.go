package consumer_test

import (
	"testing"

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

// joinAsGhost makes a member that answers the broker and does nothing else, like
// one that the broker has kept by mistake.
func joinAsGhost(e *streamtest.Env) {
	recovery := conn.Recovery{Pool: access.Pool(e.Cluster), Stream: "s-1", Role: conn.Locking}
	_, err := recovery.Attach(e.Ctx, func(a *conn.Attachment) error {
		properties := map[string]string{"single-active-consumer": "true", "name": "g", "super-stream": "s"}
		_, err := a.Subscribe(e.Ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{})
		return err
	})
	e.Must(err)
}

func TestAStandbyRejoinsWhenTheOwnerShowsNoLife(t *testing.T) {
	e := streamtest.Shared(t)
	cfg := secondPartition(e, 0)
	cfg.Partitions = []string{"s-1"}
	var log streamtest.Log
	r := e.Start(cfg, log.Handle)
	r.AwaitOwned(1)
	joinAsGhost(e)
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
