package producer_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestACutConnectionRepeatsNothingForAnAccountThatCannotRead(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Write: ".*"})
	e.Must(err)
	proxy, err := brokertest.NewProxy(e.Broker.Node(0).DirectAddr())
	e.Must(err)
	defer proxy.Close()
	p := e.With(superstream.Config{URLs: []string{proxy.URL(user.URL)}, MapAddress: func(string) string { return proxy.Addr() }}).Producer(producer.Config{Stream: "s"})

	proxy.Hold(brokertest.ToClient)
	e.Send(p, 0, 100)
	testutil.Eventually(t, "the batch to be written", func() bool { return e.Stored("s").Len() == 100 })
	proxy.Cut()
	proxy.Release(brokertest.ToClient)
	e.Must(p.Flush(e.Ctx))
	e.Stored("s").Exactly(t, 0, 100)
}

// killAtRoll has the leader die in the first batch that send causes, and starts it again.
func killAtRoll(e *streamtest.Env, send func()) {
	leader := e.Fake.Leader("s")
	leader.KillAtRoll()
	send()
	testutil.Eventually(e.T, "the kill", func() bool { return e.Fake.Leader("s") != leader })
	leader.Start()
}

func TestHolesWithinHoles(t *testing.T) {
	for name, cfg := range map[string]producer.Config{"plain": {}, "sub-entries": {SubEntrySize: 7}, "compressed": {Compression: producer.Snappy}} {
		for _, nodes := range []int{1, 3} {
			t.Run(name+strconv.Itoa(nodes), func(t *testing.T) {
				streamtest.Fake(t, nodes, func(e *streamtest.Env) {
					e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, SegmentBytes: 10}))
					cfg.Stream, cfg.Name = "s", "n"
					for _, to := range []int{50, 30, 90} { // Each run dies with the node.
						process := e.With(superstream.Config{})
						p := process.Producer(cfg)
						e.Load(p, 0, 10)
						e.Must(p.Flush(e.Ctx))
						killAtRoll(e, func() {
							e.Load(p, 10, to)
							time.Sleep(time.Millisecond)
							process.Cluster.Close()
						})
						for range 3 { // Later leaders write too.
							testutil.Eventually(e.T, "a leader", func() bool { return e.Fake.RestartStream("s") == nil })
							other := e.Producer(producer.Config{Stream: "s"})
							e.Must(errors.Join(other.Send(e.Ctx, message{Body: []byte("other")}), other.Close(e.Ctx)))
						}
					}
					p := e.Producer(cfg)
					e.Load(p, 0, 200)
					e.Must(p.Close(e.Ctx))
					var want []int
					for n := range 200 {
						want = append(want, n)
					}
					testutil.Equal(e.T, slices.DeleteFunc(e.Stored("s").Numbers(), func(n int) bool { return n < 0 }), want...)
				})
			})
		}
	}
}

func TestTwoProducersWithOneNameAndNoSequencesLoseNothing(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	cfg := producer.Config{Stream: "s", Name: "n"}
	first := e.Producer(cfg)
	e.Send(first, 0, 100)
	e.Must(first.Flush(e.Ctx))
	second := e.With(superstream.Config{}).Producer(cfg)
	e.Send(second, 100, 200)
	e.Must(second.Close(e.Ctx))
	e.Send(first, 200, 300)
	e.Must(first.Close(e.Ctx))
	e.Stored("s").Exactly(t, 0, 300)
}

func TestAFirstSendWithoutASequenceDuringAReconnectionIsStored(t *testing.T) {
	const roundTrip = 10 * time.Millisecond
	for after := time.Duration(0); after < 30*roundTrip; after += roundTrip {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			cfg := producer.Config{Stream: "s", Name: "n"}
			former := e.Producer(cfg)
			e.Load(former, 0, 50)
			e.Must(former.Close(e.Ctx))
			p, node := e.Producer(cfg), e.Fake.Nodes()[0]
			node.SetDelay(roundTrip)
			node.Cut()
			time.Sleep(after)
			e.Send(p, 50, 150)
			e.Must(p.Close(e.Ctx))
			e.Stored("s").Exactly(e.T, 0, 150)
		})
	}
}

func TestASecondProducerWithSequencesWaitsForTheName(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	cfg := producer.Config{Stream: "s", Name: "n"}
	first := e.Producer(cfg)
	e.Load(first, 0, 100)
	e.Must(first.Flush(e.Ctx))

	stale, next := e.With(superstream.Config{}).Producer(cfg), message{Key: "k", Sequence: 1000}
	streamtest.Fails(t, stale.Send(e.Within(100*time.Millisecond), next), context.DeadlineExceeded, "another producer is using the name")
	streamtest.Fails(t, stale.TrySend(e.Ctx, next, nil), producer.ErrBufferFull)
	e.Load(first, 100, 200)
	e.Must(first.Close(e.Ctx))
	streamtest.Fails(t, stale.Send(e.Ctx, next), producer.ErrSequence, "another producer has written")

	// Those that wait get the name in no fixed order, so one waits at a time.
	second := e.Producer(cfg)
	e.Load(second, 0, 250)
	e.Must(second.Flush(e.Ctx))
	current := e.With(superstream.Config{}).Producer(cfg)
	e.Must(second.Close(e.Ctx))
	e.Load(current, 0, 300)
	e.Must(current.Close(e.Ctx))
	e.Stored("s").Exactly(t, 0, 300)
}

func TestACutConnectionDoesNotPassTheNameOn(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		cfg := producer.Config{Stream: "s", Name: "n"}
		holder := e.Producer(cfg)
		e.Load(holder, 0, 10)
		e.Must(holder.Flush(e.Ctx))
		waiting := e.With(superstream.Config{}).Producer(cfg)
		for range 5 {
			e.Fake.Nodes()[0].Cut()
			streamtest.Fails(e.T, waiting.Send(e.Within(10*time.Second), message{Sequence: 1000}), context.DeadlineExceeded)
		}
	})
}

func TestTrySendDoesNotWaitForAGeneration(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 2)
		p, msg := e.Producer(producer.Config{Stream: "s", Name: "n"}), message{Key: "k0", Body: []byte("0"), Sequence: 1}
		e.Fake.Nodes()[0].Pause()
		began := time.Now()
		streamtest.Fails(e.T, p.TrySend(e.Within(time.Minute), msg, nil), producer.ErrBufferFull)
		if waited := time.Since(began); waited > 0 {
			e.T.Errorf("it waited for %v", waited)
		}
		e.Fake.Nodes()[0].Resume()
		testutil.Eventually(e.T, "the message to be taken", func() bool { return p.TrySend(e.Ctx, msg, nil) == nil })
		e.Must(p.Close(e.Ctx))
		e.Stored("s").Exactly(e.T, 0, 1)
	})
}

var shortLived = testutil.NewRole("short-lived", func(urls []string) error {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: urls})
	if err != nil {
		return err
	}
	defer cluster.Close()
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "crowded"})
	if err != nil {
		return err
	}
	return errors.Join(p.Send(ctx, message{Body: []byte("short-lived")}), p.Close(ctx))
})

func TestShortLivedProcessesCostNoOtherItsDeduplication(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "crowded", Plain: true, SegmentBytes: 100_000}))
	run := func() {
		p := e.Producer(producer.Config{Stream: "crowded", Name: "idle"})
		e.Load(p, 0, 100)
		e.Must(p.Close(e.Ctx))
	}
	run()
	// The stream remembers 255 names, so these leave room for few more.
	runs := testutil.Scale(6, 300)
	others := testutil.Scale(252, 0)
	for range others { // They stay open, and so each has a name.
		e.Must(e.Producer(producer.Config{Stream: "crowded"}).SendWait(e.Ctx, message{Body: []byte("other")}))
	}
	for range runs {
		e.Must(testutil.StartChild(t, shortLived, e.Broker.URLs()...).Wait())
	}
	roller := e.Producer(producer.Config{Stream: "crowded", NoDeduplication: true})
	for range 2 {
		e.Must(roller.SendWait(e.Ctx, message{Body: make([]byte, 100_000)}))
	}
	run()
	if got, want := e.Stored("crowded").Len(), 100+others+runs+2; got != want {
		t.Errorf("%d messages are stored, of %d", got, want)
	}
}
