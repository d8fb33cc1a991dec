package pipeline_test

import (
	"context"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Kubernetes kills a pod 30 s after it has asked it to stop.
func TestAShutdownWithAFrozenBrokerTakesUnder30Seconds(t *testing.T) {
	for _, pure := range []bool{false, true} {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			e.Declare("out", 0)
			e.Fill("s", 0, 3)
			p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: "s", Group: "g"}, To: producer.Config{Stream: "out"}, Pure: pure})
			e.Must(err)
			reached := make(chan struct{})
			run := testutil.Go(e.T, func(ctx context.Context) error {
				return p.Run(ctx, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
					switch streamtest.Number(d) {
					case 1:
						e.Fake.Nodes()[0].Pause()
					case 2:
						close(reached)
						<-ctx.Done()
						return ctx.Err()
					}
					return pipeline.Copy(ctx, d, out)
				})
			})
			<-reached
			began := time.Now()
			run.Cancel()
			err = run.Wait()
			e.Cluster.Close()
			if took := time.Since(began); took >= 30*time.Second || err == nil {
				e.T.Errorf("it took %v, and returned %v", took, err)
			}
		})
	}
}
