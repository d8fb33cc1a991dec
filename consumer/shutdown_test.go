package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/streamtest"
)

// Kubernetes kills a pod 30 s after it has asked it to stop.
func TestTheWorstShutdownTakesUnder30Seconds(t *testing.T) {
	for _, frozenAfter := range []time.Duration{0, 5 * time.Second, 10 * time.Second, 14 * time.Second, 15500 * time.Millisecond, time.Minute} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			e.Fill("s", 0, 2)
			reached, stuck := make(chan struct{}), make(chan struct{})
			defer close(stuck)
			r := e.Start(consumer.Config{Stream: "s", Group: "g", CommitInterval: -1}, func(_ context.Context, d *delivery) error {
				if streamtest.Number(d) == 1 {
					close(reached)
					<-stuck
				}
				return nil
			})
			<-reached
			began := time.Now()
			defer time.AfterFunc(frozenAfter, e.Fake.Nodes()[0].Pause).Stop()
			r.Cancel()
			err := r.Wait()
			e.Cluster.Close()
			if took := time.Since(began); took >= 30*time.Second || err == nil {
				e.T.Errorf("with a broker that freezes after %v, it took %v and returned %v", frozenAfter, took, err)
			}
		})
	}
}
