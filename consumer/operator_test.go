package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// onFakeAndBroker runs a test on the fake cluster, and on a real broker.
func onFakeAndBroker(t *testing.T, test func(*streamtest.Env)) {
	t.Parallel()
	t.Run("fake", func(t *testing.T) { streamtest.Fake(t, 3, test) })
	t.Run("broker", func(t *testing.T) { test(streamtest.Shared(t)) })
}

func TestTailCountsMessagesAndNotOffsets(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 1)
		e.Read(consumer.Config{Stream: "s", Start: consumer.Tail(5)}).Exactly(e.T, 0, 0)
		for from := 0; from < 30; from += 10 {
			e.Fill("s", from, from+10)
			e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s-0", conn.Tracking, func(a *conn.Attachment) (err error) {
				for i := 0; i < 70 && err == nil; i++ {
					err = a.StoreOffset(e.Ctx, "other", "s-0", int64(i))
				}
				return err
			}))
		}
		for _, n := range []int{0, 1, 10, 11, 25, 30, 1000} {
			e.Read(consumer.Config{Stream: "s", Start: consumer.Tail(int64(n))}).Exactly(e.T, max(30-n, 0), 30)
		}
	})
}

func TestStopAtEndsAfterAnOffsetOrATime(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		began := time.Now()
		time.Sleep(time.Second) // virtual time
		e.Fill("s", 0, 10)
		time.Sleep(time.Second)
		e.Fill("s", 10, 20)
		first := e.Stored("s").All()[9].Timestamp
		for at, want := range map[consumer.Position]int{
			consumer.AtOffset(0): 1, consumer.AtOffset(12): 13, consumer.AtOffset(500): 20,
			consumer.AtTime(began): 0, consumer.AtTime(first): 10, consumer.AtTime(began.Add(time.Hour)): 20,
		} {
			var log streamtest.Log
			e.Must(e.Consumer(consumer.Config{Stream: "s", StopAt: at}).Run(e.Ctx, log.Handle))
			log.Exactly(e.T, 0, want)
		}
		e.Read(consumer.Config{Stream: "s", Group: "g", StopAt: consumer.AtOffset(12)}).Exactly(e.T, 0, 13)
		e.Read(consumer.Config{Stream: "s", Group: "g", StopAt: consumer.AtOffset(3)}).Exactly(e.T, 0, 0)
		e.Read(consumer.Config{Stream: "s", Group: "g"}).Exactly(e.T, 13, 20)
		_, err := consumer.New(e.Cluster, consumer.Config{Stream: "s", StopAt: consumer.Next()})
		streamtest.Fails(t, err, superstream.ErrConfig, "StopAtEnd")
	})
}

func TestMaxMessagesCountsOnlyMatches(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		e.Fill("s", 0, 50)
		cfg := consumer.Config{Stream: "s", Group: "g", MaxMessages: 3, Match: func(d *superstream.Delivery) bool { return streamtest.Number(d)%10 == 1 }}
		testutil.Equal(e.T, e.Read(cfg).Numbers(), 1, 11, 21)
		testutil.Equal(e.T, e.Read(cfg).Numbers(), 31, 41)
		if lag := e.Lag("s", "g")[0].Lag; lag != 0 {
			e.T.Errorf("the lag is %d after the end", lag)
		}
	})
}

func expectMembers(e *streamtest.Env, cfg consumer.Config, want bool) {
	e.T.Helper()
	got, err := consumer.HasMembers(e.Ctx, e.Cluster, cfg)
	if got != want || err != nil {
		e.T.Errorf("HasMembers gave %v, %v; want %v", got, err, want)
	}
}

func TestHasMembersFindsIdleMembersAndMovesNothing(t *testing.T) {
	for _, spec := range []topology.Spec{{Name: "s", Plain: true}, {Name: "s", Partitions: 1}, {Name: "s", Partitions: 4}} {
		t.Run(fmt.Sprint(spec.Partitions), func(t *testing.T) {
			onFakeAndBroker(t, func(e *streamtest.Env) {
				e.Must(topology.Declare(e.Ctx, e.Cluster, spec))
				var changes atomic.Int32
				cfg := consumer.Config{Stream: "s", Group: "g"}
				cfg.OnRevoked = func(context.Context, superstream.PartitionEvent) { changes.Add(1) }
				cfg.OnLost = cfg.OnRevoked
				expectMembers(e, cfg, false)
				member := e.With(superstream.Config{}).Start(cfg, new(streamtest.Log).Handle)
				member.AwaitOwned(max(spec.Partitions, 1))
				expectMembers(e, cfg, true)
				if n := changes.Load(); n != 0 {
					e.T.Errorf("the member gave up %d partitions", n)
				}
				member.Stop()
				expectMembers(e, cfg, false)
			})
		})
	}
}

// Another client stores no heartbeat, is on no roster, and here reads one partition only.
func TestHasMembersFindsAnotherClient(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 3)
		recovery := conn.Recovery{Pool: access.Pool(e.With(superstream.Config{}).Cluster), Stream: "s-1", Role: conn.Locking}
		var updates testutil.List[bool]
		attachment, err := recovery.Attach(e.Ctx, func(a *conn.Attachment) error {
			properties := map[string]string{"single-active-consumer": "true", "name": "g", "super-stream": "s"}
			_, err := a.Subscribe(e.Ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{
				Update: func(sub *conn.Subscription, correlation uint32, active bool) {
					updates.Add(active)
					sub.Answer(correlation)
				},
			})
			return err
		})
		e.Must(err)
		defer attachment.Release()
		updates.Wait(e.T, 1)
		expectMembers(e, consumer.Config{Stream: "s", Group: "g"}, true)
		expectMembers(e, consumer.Config{Stream: "s", Group: "other"}, false)
		e.Must(attachment.Sync(e.Ctx))
		if slices.Contains(updates.All(), false) {
			e.T.Error("the member was told to step down")
		}
		_, err = consumer.HasMembers(e.Ctx, e.Cluster, consumer.Config{Stream: "nope", Group: "g"})
		streamtest.Fails(e.T, err, superstream.ErrNotFound)
	})
}
