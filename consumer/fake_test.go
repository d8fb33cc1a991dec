package consumer_test

import (
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// These run on the fake cluster, in virtual time, and so under -short too.

func TestAReaderRidesThroughEveryFault(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 3)
		var log streamtest.Log
		r := e.Start(consumer.Config{Stream: "s"}, log.Handle)
		stop := e.Flow(e.Producer(producer.Config{Stream: "s"}), 100)
		nodes := e.Fake.Nodes()
		for _, fault := range []func(){nodes[0].Kill, nodes[0].Start, nodes[1].Cut, nodes[2].Pause, nodes[2].Resume} {
			fault()
			log.Await(e.T, log.Len()+300)
		}
		sent := stop()
		log.Await(e.T, sent)
		r.Stop()
		log.Exactly(e.T, 0, sent)
	})
}

func TestAGroupResumesAndReadsAnAddedPartition(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 2)
		cfg := consumer.Config{Stream: "s", Group: "g"}
		e.Fill("s", 0, 300)
		e.Read(cfg).Exactly(e.T, 0, 300)
		var log streamtest.Log
		r := e.Start(cfg, log.Handle)
		e.Must(e.Fake.AddPartition("s", "s-2", "2"))
		e.Fill("s", 300, 600)
		r.AwaitOwned(3)
		log.Await(e.T, 300)
		r.Stop()
		log.Exactly(e.T, 300, 600)
	})
}

func TestSharesAreEvenAfterEitherMemberHoldsOver(t *testing.T) {
	for _, partition := range []string{"s-0", "s-1"} {
		for range 2 {
			streamtest.Fake(t, 3, func(e *streamtest.Env) {
				e.Declare("s", 2)
				var log streamtest.Log
				cfg := consumer.Config{Stream: "s", Group: "g"}
				a, b := e.Start(cfg, log.Handle), e.With(superstream.Config{}).Start(cfg, log.Handle)
				b.AwaitOwned(1)
				e.Fill("s", 0, 200)
				leader := e.Fake.Leader(partition)
				leader.Kill()
				e.Fill("s", 200, 400)
				time.Sleep(5 * time.Second) // virtual time
				leader.Start()
				time.Sleep(10 * time.Second)
				testutil.Equal(e.T, []int{a.Owned(), b.Owned()}, 1, 1)
				a.Stop()
				b.Stop()
				log.Exactly(e.T, 0, 400)
			})
		}
	}
}
