package producer_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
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
