package consumer_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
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

// slowOther is another client's member that takes a while to step down, and never commits.
type slowOther struct {
	updates testutil.List[bool]
	active  atomic.Bool // it has answered the broker's latest word, which was that
}

func (o *slowOther) join(e *streamtest.Env, partition string, stepDown time.Duration) {
	work := make(chan func(), 256)
	go func() {
		for {
			select {
			case answer := <-work:
				answer()
			case <-e.Ctx.Done():
				return
			}
		}
	}()
	joinAsOther(e, partition, conn.Sink{Update: func(sub *conn.Subscription, correlation uint32, active bool) {
		o.updates.Add(active)
		work <- func() {
			if o.active.Swap(active) && !active {
				retry.Sleep(e.Ctx, stepDown)
			}
			sub.Answer(correlation)
		}
	}})
}

func TestAShakeGivesAPartitionBackToAMemberThatIsSlowToStepDown(t *testing.T) {
	for _, stepDown := range []time.Duration{700 * time.Millisecond, 2 * time.Second, 25 * time.Second} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 8)
			others := make([]slowOther, 8)
			for i := range others {
				others[i].join(e, fmt.Sprint("s-", i), stepDown)
			}
			r := e.Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
			time.Sleep(3 * time.Minute)
			told := func() (n int) {
				for i := range others {
					n += len(others[i].updates.All())
				}
				return n
			}
			before := told()
			if time.Sleep(3 * time.Minute); told() != before {
				t.Errorf("after step-downs of %v, the group does not come to rest", stepDown)
			}
			for i, s := range r.Status() {
				if o := &others[i]; o.active.Load() == s.Owned || i > 1 && len(o.updates.All()) < 2 {
					t.Errorf("after step-downs of %v, Warren owns partition %d: %t, and the other was told %v", stepDown, i, s.Owned, o.updates.All())
				}
			}
			r.Stop()
		})
	}
}

func TestHoldingOverEndsBesideAnIdleMemberThatHasTheLock(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		var links testutil.List[net.Conn]
		cfg := e.Fake.ClientConfig()
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			link, err := e.Fake.Dial(ctx, network, address)
			links.Add(link)
			return link, err
		}
		r := e.With(cfg).Start(consumer.Config{Stream: "s", Group: "g"}, ignore)
		r.AwaitOwned(1)
		var other slowOther
		other.join(e, "s-0", 0)
		for _, link := range links.All() {
			_ = link.Close()
		}
		time.Sleep(80 * time.Second)
		if r.Owned() > 0 || !other.active.Load() {
			t.Errorf("Warren owns %d, and the other was told %v", r.Owned(), other.updates.All())
		}
		r.Stop()
	})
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
