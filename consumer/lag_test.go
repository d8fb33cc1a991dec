package consumer_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestASmallLagIsExact(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 5)
		e.Read(consumer.Config{Stream: "s", Group: "g", MaxMessages: 4})
		for n := 5; n < 8; n++ {
			e.Read(consumer.Config{Stream: "s", Group: "other"})
			e.Fill("s", n, n+1)
		}
		testutil.Equal(e.T, []int64{e.Lag("s", "g")[0].Lag, e.Lag("s", "new")[0].Lag}, 4, 8)
		e.Fill("s", 8, 5000)
		if lag := e.Lag("s", "g")[0].Lag; lag < 4996 || lag > 5100 {
			e.T.Errorf("the lag is %d, with 4996 unread", lag)
		}
	})
}

// hasOffset reports whether the broker has an offset of group g.
func hasOffset(e *streamtest.Env) (found bool) {
	e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, func(a *conn.Attachment) (err error) {
		_, found, err = a.QueryOffset(e.Ctx, "g", "s")
		return err
	}))
	return found
}

// outrun sends messages from n until retention has removed the offset of group g, and says where they end.
func outrun(e *streamtest.Env, n int) int {
	p := e.Producer(producer.Config{Stream: "s"})
	testutil.Eventually(e.T, "retention to remove the offset", func() bool {
		msg := streamtest.Numbered(n)
		msg.Properties = &superstream.Properties{Subject: strings.Repeat("x", 4000)}
		e.Must(p.SendWait(e.Ctx, msg))
		n++
		return !hasOffset(e)
	})
	return n
}

func TestAGapHasNoMessageThatWasHandled(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
		var gaps testutil.List[consumer.Gap]
		cfg := consumer.Config{Stream: "s", Group: "g", OnGap: func(_ context.Context, gap consumer.Gap) { gaps.Add(gap) }}
		e.Fill("s", 0, 3)
		e.Read(cfg)
		outrun(e, 3)
		if lag := e.Lag("s", "g")[0]; lag.Committed != 2 || lag.Lost != lag.First-3 {
			e.T.Errorf("the lag is %+v", lag)
		}
		e.Read(cfg)
		if all := gaps.All(); len(all) != 1 || all[0].First != 3 {
			e.T.Errorf("the gaps are %+v, after offset 2", all)
		}
		if lag := e.Lag("s", "g")[0]; lag.Lag+lag.Lost != 0 {
			e.T.Errorf("at the end the lag is %+v", lag)
		}
	})
}

func TestAGroupWithAStoreHasItsLagInTheBrokerAndNoResetThere(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 10)
		plain := consumer.Config{Stream: "s", Group: "g"}
		cfg := plain
		cfg.Store, cfg.MaxMessages = new(memoryStore), 7
		e.Read(cfg)
		testutil.Equal(e.T, []int64{e.Lag("s", "g")[0].Lag}, 3)
		_, err := consumer.Reset(e.Ctx, e.Cluster, plain, consumer.First())
		streamtest.Fails(e.T, err, nil, "Store")
		_, err = consumer.Reset(e.Ctx, e.Cluster, cfg, consumer.First())
		e.Must(err)
		testutil.Equal(e.T, []int64{e.Lag("s", "g")[0].Lag}, 10)
		cfg.MaxMessages = 0
		e.Start(cfg, ignore)
		testutil.Eventually(e.T, "a running group's lag", func() bool { return e.Lag("s", "g")[0].Lag == 0 })
	})
}

func TestAGapUnderAFilterIsReported(t *testing.T) {
	onFakeAndBroker(t, func(e *streamtest.Env) {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
		var gaps testutil.List[consumer.Gap]
		g := newGate(0)
		defer g.release()
		e.Start(consumer.Config{Stream: "s", Filter: []string{"eu"}, BufferBytes: 4096, OnGap: func(_ context.Context, gap consumer.Gap) { gaps.Add(gap) }}, g.handle)
		p, n := e.Producer(producer.Config{Stream: "s"}), 0
		send := func() {
			msg := streamtest.Numbered(n)
			msg.FilterValue, msg.Properties = "eu", &superstream.Properties{Subject: strings.Repeat("x", 4000)}
			e.Must(p.SendWait(e.Ctx, msg))
			n++
		}
		send()
		<-g.reached
		testutil.Eventually(e.T, "retention to pass all that the reader can hold", func() bool {
			send()
			span, err := topology.Offsets(e.Ctx, e.Cluster, "s")
			return err == nil && span.First > 60
		})
		g.release()
		testutil.Eventually(e.T, "the last message", func() bool { return slices.Contains(g.Numbers(), n-1) })
		// Retention can pass the reader more than once.
		var jumps int
		for i, got := 1, g.Numbers(); i < len(got); i++ {
			if got[i] != got[i-1]+1 {
				jumps++
			}
		}
		if jumps == 0 || len(gaps.All()) != jumps {
			e.T.Errorf("of %d messages, %v came, with the gaps %v", n, g.Numbers(), gaps.All())
		}
	})
}

func TestResetIsRefusedWhileAMemberRuns(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 2)
		cfg := consumer.Config{Stream: "s", Group: "g"}
		member := e.Start(cfg, ignore)
		_, err := consumer.Reset(e.Ctx, e.Cluster, cfg, consumer.First())
		streamtest.Fails(e.T, err, nil, "stop them first")
		member.Stop()
		_, err = consumer.Reset(e.Ctx, e.Cluster, cfg, consumer.First())
		e.Must(err)
	})
}

func TestAGroupWithAStoreIsToldOfAGapBeforeItsFirstCommit(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
		var gaps testutil.List[consumer.Gap]
		cfg := consumer.Config{Stream: "s", Group: "g", Store: new(memoryStore), OnGap: func(_ context.Context, gap consumer.Gap) { gaps.Add(gap) }}
		e.Read(cfg)
		for n := 0; e.Lag("s", "g")[0].First == 0; {
			n = outrun(e, n)
		}
		e.Read(cfg)
		cfg.Store = new(memoryStore) // One that is emptied has lost nothing.
		e.Read(cfg)
		if all := gaps.All(); len(all) != 1 {
			e.T.Errorf("the gaps are %+v", all)
		}
	})
}
