package consumer_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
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

func TestAMemberThatStopsWhileCutOffSaysWhatIsNotCommitted(t *testing.T) {
	for _, stopAfter := range []time.Duration{0, 5 * time.Second, 10 * time.Second, 40 * time.Second} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			r, _ := freezeUnderAHandler(e)
			time.Sleep(stopAfter)
			r.Cancel()
			testutil.Fails(e.T, r.Wait(), consumer.ErrOwnershipLost, "commit offset 0")
		})
	}
}

func TestAMemberThatIsBackInItsGroupStopsCleanly(t *testing.T) {
	for _, others := range []int{0, 1, 3} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			r, cfg := freezeUnderAHandler(e)
			time.Sleep(20 * time.Second)
			e.Fake.Nodes()[0].Resume()
			for range others {
				e.With(superstream.Config{}).Start(cfg, ignore)
			}
			time.Sleep(30 * time.Second)
			r.Stop()
		})
	}
}

// freezeUnderAHandler starts a member that has handled one message, committed none, and is busy with the next.
func freezeUnderAHandler(e *streamtest.Env) (*streamtest.Running, consumer.Config) {
	e.Declare("s", 0)
	e.Fill("s", 0, 2)
	cfg, reached := consumer.Config{Stream: "s", Group: "g", CommitInterval: -1}, make(chan struct{})
	var once sync.Once
	r := e.Start(cfg, func(ctx context.Context, d *delivery) error {
		if streamtest.Number(d) == 1 {
			once.Do(func() { close(reached); <-ctx.Done() })
		}
		return ctx.Err()
	})
	<-reached
	e.Fake.Nodes()[0].Pause()
	return r, cfg
}
