//go:build !race

package producer_test

import (
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestAllocationsPerMessage(t *testing.T) {
	e := streamtest.On(t, brokertest.Shared(t))
	const n = 300_000
	e.Declare("s", 3)
	keys, body := []string{"a", "b", "c", "d", "e"}, make([]byte, 100)
	for _, subEntrySize := range []int{0, 100} {
		p := e.Producer(producer.Config{Stream: "s", SubEntrySize: subEntrySize})
		got := testing.AllocsPerRun(1, func() {
			for i := range n {
				e.Must(p.Send(e.Ctx, superstream.Message{Key: keys[i%len(keys)], Body: body}))
			}
			e.Must(p.Flush(e.Ctx))
		}) / n
		t.Logf("%.4f allocations per message with SubEntrySize %d", got, subEntrySize)
		if got > 0.01 {
			t.Error("the limit is 0.01")
		}
	}
}
