package consumer_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// cutOff drops the consumer's links, runs meanwhile, and lets it reconnect.
func cutOff(behind *streamtest.Env, r *streamtest.Running, meanwhile func()) {
	behind.T.Helper()
	behind.Proxy.Refuse(true)
	behind.Proxy.Cut()
	testutil.Eventually(behind.T, "the loss to show", func() bool { s := r.Status()[0]; return !s.Connected && s.Err != nil })
	meanwhile()
	behind.Proxy.Refuse(false)
}

func TestResumesExactlyThroughCuts(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	behind := e.Proxied(superstream.Config{})
	var log streamtest.Log
	r := behind.Start(consumer.Config{Stream: "s"}, log.Handle)
	stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 3000)
	for range 8 {
		log.Await(t, log.Len()+200)
		behind.Proxy.Cut()
	}
	n := stop()
	log.Await(t, n)
	r.Stop()
	log.Exactly(t, 0, n)
}

func TestASilentLinkIsReplaced(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	e.Fill("s", 0, 10)
	behind := e.Proxied(superstream.Config{Heartbeat: time.Second})
	var log streamtest.Log
	r := behind.Start(consumer.Config{Stream: "s"}, log.Handle)
	log.Await(t, 10)
	behind.Proxy.Silence()
	behind.Proxy.Restore()
	e.Fill("s", 10, 20)
	log.Await(t, 20)
	r.Stop()
	log.Exactly(t, 0, 20)
}

func TestACutBeforeTheFirstMessageMissesNothing(t *testing.T) {
	for _, group := range []string{"", "g"} {
		for _, start := range []string{"next", "time"} {
			t.Run(start+" "+group, func(t *testing.T) {
				e := streamtest.Shared(t)
				e.Declare("s", 0)
				e.Fill("s", 0, 10)
				cfg := consumer.Config{Stream: "s", Group: group, Start: consumer.Next()}
				if start == "time" {
					cfg.Start = consumer.AtTime(boundary(e))
				}
				var log streamtest.Log
				behind := e.Proxied(superstream.Config{})
				r := behind.Start(cfg, log.Handle)
				cutOff(behind, r, func() { e.Fill("s", 10, 20) })
				log.Await(t, 10)
				r.Stop()
				log.Exactly(t, 10, 20)
			})
		}
	}
}

func TestACutWithAFullBufferResumesExactly(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	p := e.Producer(producer.Config{Stream: "s"})
	for n := 0; n < 5000; n += 50 {
		e.Send(p, n, n+50)
		e.Must(p.Flush(e.Ctx))
	}
	behind, g := e.Proxied(superstream.Config{}), newGate(1000)
	r := behind.Start(consumer.Config{Stream: "s", BufferBytes: 4096}, g.handle)
	<-g.reached
	cutOff(behind, r, func() {})
	r.AwaitConnected()
	g.release()
	g.Await(t, 5000)
	r.Stop()
	g.Exactly(t, 0, 5000)
}

func TestAStreamCreatedAgainIsReported(t *testing.T) {
	for name, refill := range map[string]int{"shorter": 3, "longer": 300} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			e.Fill("s", 0, 50)
			e.Fill("s", 50, 100)
			var log streamtest.Log
			behind := e.Proxied(superstream.Config{})
			r := behind.Start(consumer.Config{Stream: "s"}, log.Handle)
			log.Await(t, 100)
			cutOff(behind, r, func() {
				e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
				e.Declare("s", 0)
				e.Fill("s", 1000, 1000+refill)
			})
			streamtest.Fails(t, r.Wait(), consumer.ErrOffsetOutOfRange, "created again")
			log.Exactly(t, 0, 100)
		})
	}
}

func TestRetentionGapIsReported(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxBytes: 40_000, SegmentBytes: 10_000}))
	p := e.Producer(producer.Config{Stream: "s"})
	for n := range 60 {
		msg := streamtest.Numbered(n)
		msg.Properties = &superstream.Properties{Subject: strings.Repeat("x", 4000)}
		e.Must(p.SendWait(e.Ctx, msg))
	}
	testutil.Eventually(t, "retention", func() bool {
		r, err := topology.Offsets(e.Ctx, e.Cluster, "s")
		return err == nil && r.First > 30
	})
	var gaps atomic.Pointer[consumer.Gap]
	cfg := consumer.Config{Stream: "s", OnGap: func(_ context.Context, g consumer.Gap) { gaps.CompareAndSwap(nil, &g) }}
	e.Read(cfg)
	if gaps.Load() != nil {
		t.Errorf("starting at the first message gave gap %+v", gaps.Load())
	}
	cfg.Start = consumer.AtOffset(5)
	log := e.Read(cfg)
	if g := gaps.Load(); g == nil || g.First != 5 || g.Last < 30 || g.Last >= log.All()[0].Offset {
		t.Fatalf("got gap %+v before offset %d", g, log.All()[0].Offset)
	}
	log.Exactly(t, log.Numbers()[0], 60)
}
