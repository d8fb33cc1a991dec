package producer_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestManyPartitionsGatherOnlyWhileMessagesQueue(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		const partitions, n = 20, 4000
		e.Declare("s", partitions)
		p := e.Producer(producer.Config{Stream: "s", BufferBytes: 256 << 10})
		began := time.Now()
		e.Must(p.SendWait(e.Ctx, streamtest.Numbered(0)))
		if took := time.Since(began); took > 5*time.Millisecond {
			e.T.Errorf("a lone message has taken %v", took)
		}

		e.Fake.Nodes()[0].SetDelay(20 * time.Millisecond)
		for i := 1; i < n; i++ {
			e.Must(p.Send(e.Ctx, streamtest.Numbered(i)))
			time.Sleep(50 * time.Microsecond) // virtual time
		}
		time.Sleep(200 * time.Millisecond) // What is gathered leaves without a flush.
		for _, s := range p.Status() {
			if s.Buffered > 0 {
				e.T.Errorf("%d messages are left for %s", s.Buffered, s.Partition)
			}
		}
		e.Fake.Nodes()[0].SetDelay(0)
		e.Stored("s").Exactly(e.T, 0, n)
		var chunks int
		for i := range partitions {
			chunks += len(e.Chunks(fmt.Sprint("s-", i)))
		}
		if n/chunks < 10 {
			e.T.Errorf("%d messages are in %d chunks", n, chunks)
		}
	})
}

func TestAStalledPartitionDoesNotMakeOthersWaitOrTimeOut(t *testing.T) {
	for _, timeout := range []time.Duration{0, 40 * time.Millisecond} {
		streamtest.Fake(t, 3, func(e *streamtest.Env) {
			const partitions = 20
			e.Declare("s", partitions)
			leader := func(key string) *fakecluster.Node {
				return e.Fake.Leader(fmt.Sprint("s-", partition.Index(key, partitions)))
			}
			healthy := superstream.Message{Key: "k"}
			for leader(healthy.Key) == leader("stalled") {
				healthy.Key += "k"
			}
			p := e.Producer(producer.Config{Stream: "s", BufferBytes: 256 << 10, DeliveryTimeout: timeout})
			leader("stalled").SetDelay(time.Second)
			defer leader("stalled").SetDelay(0)
			stall := func() {
				e.Must(p.SendAsync(e.Ctx, superstream.Message{Key: "stalled", Body: make([]byte, 40<<10)}, func(producer.Result) {}))
			}
			stall()
			if timeout == 0 {
				began := time.Now()
				e.Must(p.SendWait(e.Ctx, healthy))
				if took := time.Since(began); took > 20*time.Millisecond { // virtual time
					e.T.Errorf("SendWait has taken %v", took)
				}
				return
			}
			result := make(chan error, 1)
			e.Must(p.SendAsync(e.Ctx, healthy, func(r producer.Result) { result <- r.Err }))
			time.Sleep(timeout / 2)
			stall()
			e.Must(<-result)
		})
	}
}
