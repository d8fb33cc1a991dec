package telemetry_test

import (
	"context"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

func TestAPipelinesStateIsReportedWithItsLag(t *testing.T) {
	r := newRig(t, nil)
	r.Declare("s", 1)
	r.Declare("out", 1)
	r.Fill("s", 0, 4)
	from, window := consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, state.Window("w", codec.JSON[int](), state.Windowing[int]{Size: time.Second})
	p, err := pipeline.New(r.Cluster, pipeline.Config{
		From: from, To: producer.Config{Stream: "out"}, State: []state.Spec{window}, Idle: -1,
		Time: func(d *superstream.Delivery) (time.Time, error) {
			return time.Unix(int64(100-streamtest.Number(d)), 0), nil
		}, // All but the first are late.
	})
	r.Must(err)
	r.Must(p.Run(r.Ctx, func(_ context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
		window.Update(out, func(n int) int { return n + 1 })
		return nil
	}))
	defer r.tel.ObserveLag(r.Cluster, from)()
	r.await(3, "warren_state_late_total")
	r.await(0, "warren_state_restoring")
	r.await(float64(r.Lag("s", "g")[0].State.Bytes), "warren_state_size_bytes")
}
