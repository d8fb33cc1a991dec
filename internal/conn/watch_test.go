package conn_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

func TestOneControlConnectionIsLeftAfterSlowAnswers(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		var opened, closed atomic.Int64
		cluster := e.With(superstream.Config{Hooks: superstream.Hooks{
			Connected:    func(superstream.ConnectionEvent) { opened.Add(1) },
			Disconnected: func(superstream.ConnectionEvent) { closed.Add(1) },
		}}).Cluster
		ping := func() {
			_, err := cluster.Ping(e.Ctx)
			e.Must(err)
		}
		for _, n := range e.Fake.Nodes()[:2] {
			n.SetDelay(time.Second)
		}
		ping()
		time.Sleep(time.Minute)
		ping()
		testutil.Equal(e.T, []int64{opened.Load(), closed.Load()}, 3, 2)
	})
}
