package fakecluster_test

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestBadInputGetsAnError(t *testing.T) {
	for _, cfg := range []fakecluster.Config{{Nodes: -1}, {Nodes: 8}, {GiveUpAfter: -1}, {DisconnectedTimeout: -1}} {
		_, err := fakecluster.Start(cfg)
		testutil.Fails(t, err, superstream.ErrConfig, "fakecluster.Config")
	}
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		testutil.Fails(e.T, e.Fake.RestartStream("missing"), superstream.ErrNotFound)
		testutil.Fails(e.T, e.Fake.AddPartition("missing", "p", "1"), superstream.ErrNotFound)
		testutil.Fails(e.T, e.Fake.AddPartition("s", "", "1"), superstream.ErrConfig)
		_, err := e.Fake.Dial(e.Ctx, "tcp", "elsewhere.invalid:5552")
		testutil.Fails(e.T, err, nil, "no such node")
	})
}

func TestLoopbackCarriesClientsThroughAKill(t *testing.T) {
	fake := fakecluster.New(t, fakecluster.Config{Nodes: 3, Listen: true})
	e := streamtest.OnFake(t, fake).With(superstream.Config{URLs: fake.URLs()})
	e.Declare("s", 3)
	var log streamtest.Log
	r := e.Start(consumer.Config{Stream: "s"}, log.Handle)
	e.Fill("s", 0, 1000)
	fake.Leader("s-0").Kill()
	e.Fill("s", 1000, 2000)
	log.Await(t, 2000)
	r.Stop()
	log.Exactly(t, 0, 2000)
}

func TestAWriteToAFrozenNodeIsBoundedAndObeysItsDeadline(t *testing.T) {
	onThreeNodes(t, func(s subject) {
		c := s.dial(0, 0)
		s.do(pause, 0)
		s.must(c.conn.SetDeadline(time.Now().Add(time.Second)))
		n, err := c.conn.Write(make([]byte, 8<<20))
		same(c, "timed out", errors.Is(err, os.ErrDeadlineExceeded), true)
		same(c, "buffered", n, 1<<20)
	})
}

// Whatever one client sends, the cluster goes on serving another.
func FuzzFrames(f *testing.F) {
	group := properties{"single-active-consumer": "true", "name": "g", "super-stream": "s"}
	for _, frames := range [][]wire.Frame{
		{publish(0, []byte("m"), 1, 2), subscribe(0, "s", first, 9, nil), credit(0, 1), unsubscribe(0)},
		{createSuper("s", 2), subscribe(0, "s-1", at(3), 1, group), subscribe(1, "s-1", last, 1, group), answer(0, wire.OK, next)},
		{create("t", properties{"max-age": "1s", "stream-max-segment-size-bytes": "1"}), declare(1, "p", "t"), publish(1, nil, 1), publish(1, nil, 2)},
		{wire.Begin(nil, wire.StoreOffset).Text("g").Text("s").Int64(1), queryOffset("g", "s"), wire.Request(wire.Delete).Text("s")},
	} {
		var input []byte
		for _, frame := range frames {
			finished, _ := frame.Finish()
			input = append(input, finished...)
		}
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			s := subject{t: t, fake: fakecluster.New(t, fakecluster.Config{Nodes: 3})}
			c := s.dial(0, 0)
			c.open("", properties{"stream-max-segment-size-bytes": "1", "max-length-bytes": "1"}, 1)
			s.must(c.conn.SetDeadline(time.Now().Add(time.Second)))
			_, _ = c.conn.Write(input)
			_, _ = io.Copy(io.Discard, c.conn)
			s.do(kill, 0)
			time.Sleep(time.Second) // virtual time
			s.dial(1, 0).none(wire.Close)
		})
	})
}

func TestAgeRemovesAllButTheLastSegmentOfAnIdleStream(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Ctx = e.T.Context() // It takes longer than the usual limit.
		const segment = 4000
		e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, MaxAge: time.Minute, SegmentBytes: segment}))
		p := e.Producer(producer.Config{Stream: "s"})
		for n := range 10 { // Each fills a segment, so that it does not matter how messages are batched.
			msg := streamtest.Numbered(n)
			msg.Properties = &superstream.Properties{Headers: map[string]any{"padding": strings.Repeat("x", segment)}}
			e.Must(p.Send(e.Ctx, msg))
			e.Must(p.Flush(e.Ctx))
		}
		e.Send(p, 10, 20)
		e.Must(p.Close(e.Ctx))
		time.Sleep(59 * time.Minute)
		e.Stored("s").Exactly(e.T, 0, 20)
		time.Sleep(2 * time.Minute)
		e.Stored("s").Exactly(e.T, 10, 20)
	})
}
