package state_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

// run runs a pipeline on the broker in WARREN_URL.
func run(cfg pipeline.Config, handle pipeline.Handler) {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: []string{os.Getenv("WARREN_URL")}})
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()
	p, err := pipeline.New(cluster, cfg)
	if err == nil {
		err = p.Run(ctx, handle)
	}
	log.Print(err)
}

func Example() {
	clicks := func(ctx context.Context, cluster *superstream.Cluster) error {
		count := state.Value("count", codec.JSON[int64]())
		p, err := pipeline.New(cluster, pipeline.Config{
			From:  consumer.Config{Stream: "clicks", Group: "count"},
			To:    producer.Config{Stream: "counts"},
			State: []state.Spec{count},
		})
		if err != nil {
			return err
		}
		return p.Run(ctx, func(ctx context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
			n := count.Get(out) + 1 // of this message's key
			count.Set(out, n)
			return out.Send(ctx, superstream.Message{Key: out.Key(), Body: strconv.AppendInt(nil, n, 10)})
		})
	}
	cluster, err := superstream.Connect(context.Background(), superstream.Config{URLs: []string{os.Getenv("WARREN_URL")}})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	log.Print(clicks(context.Background(), cluster))
}

func ExampleValue_table() {
	type account struct{ Blocked bool }
	refund := pipeline.Copy
	cfg := pipeline.Config{From: consumer.Config{Stream: "payments", Group: "fraud"}, To: producer.Config{Stream: "allowed"}}
	accounts := state.Value("accounts", codec.JSON[account]())
	cfg.With = []pipeline.Source{
		{Stream: "refunds", Handle: refund},
		{Stream: "accounts", Table: accounts},
	}
	run(cfg, func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		if accounts.Get(out).Blocked {
			return nil
		}
		return pipeline.Copy(ctx, d, out)
	})
}

func ExampleEventTimer() {
	unpaid := state.EventTimer("unpaid", func(ctx context.Context, out *pipeline.Output) error {
		return out.Send(ctx, superstream.Message{Key: out.Key(), Body: []byte("not paid within an hour")})
	})
	handle := func(_ context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
		if out.Source() == "orders" {
			unpaid.Set(out, out.Time().Add(time.Hour))
		} else {
			unpaid.Cancel(out)
		}
		return nil
	}
	run(pipeline.Config{
		From: consumer.Config{Stream: "orders", Group: "reminding"}, With: []pipeline.Source{{Stream: "payments"}},
		To: producer.Config{Stream: "reminders"}, State: []state.Spec{unpaid},
	}, handle)
}

func ExampleWindow() {
	clicks := state.Window("clicks", codec.JSON[int](), state.Windowing[int]{
		Size: 5 * time.Minute,
		Close: func(ctx context.Context, w state.Pane[int], out *pipeline.Output) error {
			return out.Send(ctx, superstream.Message{Key: out.Key(), Body: fmt.Appendf(nil, "%d from %v", w.Value, w.Start)})
		},
	})
	handle := func(_ context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
		clicks.Update(out, func(n int) int { return n + 1 })
		return nil
	}
	run(pipeline.Config{From: consumer.Config{Stream: "clicks", Group: "totals"}, To: producer.Config{Stream: "totals"}, State: []state.Spec{clicks}}, handle)
}
