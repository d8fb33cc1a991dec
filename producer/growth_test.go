package producer_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func addPartitions(e *streamtest.Env, from, to int) {
	for i := from; i < to; i++ {
		e.Must(e.Fake.AddPartition("s", fmt.Sprint("s-", i), fmt.Sprint(i)))
	}
}

// readWithOneSlow gives the messages in the order in which they were handled.
func readWithOneSlow(e *streamtest.Env, slow string) *streamtest.Log {
	log := new(streamtest.Log)
	e.Must(e.Consumer(consumer.Config{Stream: "s", StopAtEnd: true}).Run(e.Ctx, func(ctx context.Context, d *superstream.Delivery) error {
		if d.Partition == slow {
			time.Sleep(10 * time.Millisecond)
		}
		return log.Handle(ctx, d)
	}))
	return log
}

func TestAProducerKeepsItsOrderFromACountThatNoOtherHasSeen(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Producer(producer.Config{Stream: "s", RefreshInterval: 10 * time.Second})
		time.Sleep(time.Second)
		addPartitions(e, 3, 4)
		p := e.Producer(producer.Config{Stream: "s", RefreshInterval: time.Minute})
		e.Send(p, 0, 500)
		time.Sleep(time.Second)
		addPartitions(e, 4, 6)
		time.Sleep(2 * time.Minute)
		e.Send(p, 500, 1000)
		e.Must(p.Close(e.Ctx))
		readWithOneSlow(e, "s-2").Exactly(e.T, 0, 1000)
	})
}

func TestShortLivedProducersLeaveRoomInTheHistory(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		p := e.Producer(producer.Config{Stream: "s", RefreshInterval: time.Second})
		var history growth.History
		read := func() []growth.Switch {
			switches, err := history.Read(e.Ctx, access.Pool(e.Cluster), "s-0", conn.Tracking)
			e.Must(err)
			return switches
		}
		addPartitions(e, 1, 2)
		testutil.Eventually(e.T, "the first switch", func() bool { return len(read()) == 1 })
		for switches := read(); len(switches) < note.MaxItems-3; switches = read() {
			e.Must(history.Add(e.Ctx, access.Pool(e.Cluster), "s-0", conn.Tracking, switches[0]))
		}
		for range 3 {
			e.Must(e.Producer(producer.Config{Stream: "s"}).Close(e.Ctx))
		}
		addPartitions(e, 2, 4)
		testutil.Eventually(e.T, "the next growth's switch", func() bool {
			return slices.ContainsFunc(read(), func(s growth.Switch) bool { return s.Count == 4 })
		})
		e.Must(p.Close(e.Ctx))
	})
}

func TestASendThatWaitsForAnAddedPartitionObeysItsContext(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 1)
		p := e.Producer(producer.Config{Stream: "s", Name: "n", RefreshInterval: -1})
		addPartitions(e, 1, 2)
		away := e.Fake.Leader("s-1")
		away.SetDelay(time.Minute)
		msg := streamtest.Numbered(0)
		msg.Sequence = 1
		for range 2 {
			began := time.Now()
			if err := p.Send(e.Within(3*time.Second), msg); err == nil || time.Since(began) > 3*time.Second {
				e.T.Fatalf("after %v it has returned %v", time.Since(began), err)
			}
		}
		away.SetDelay(0)
		away.Cut()
		e.Must(p.SendWait(e.Ctx, msg))
		e.Stored("s").Exactly(e.T, 0, 1)
	})
}
