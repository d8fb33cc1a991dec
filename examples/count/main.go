// Count sends each input's key on, with the number of inputs that the key has had so far. Start
// several to share the work, and kill them as you like: each key's outputs are 1, 2, 3 and so on.
//
//	go run ./examples/count SRC DEST
//
// It needs WARREN_URL and both super streams, and runs until it is interrupted.
package main

import (
	"context"
	"errors"
	"os"
	"strconv"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	if len(os.Args) != 3 {
		return errors.New("name the stream to read and the one to write: count SRC DEST")
	}
	cluster, err := demo.Connect(ctx, superstream.Config{Lazy: true}) // It waits out an outage, even as it starts.
	if err != nil {
		return err
	}
	defer cluster.Close()

	count := state.Value("count", codec.JSON[int64]())
	p, err := pipeline.New(cluster, pipeline.Config{
		From:  consumer.Config{Stream: os.Args[1], Group: "count"},
		To:    producer.Config{Stream: os.Args[2]},
		State: []state.Spec{count},
	})
	if err != nil {
		return err
	}
	return p.Run(ctx, func(ctx context.Context, _ *superstream.Delivery, out *pipeline.Output) error {
		n := count.Get(out) + 1
		count.Set(out, n)
		return out.Send(ctx, superstream.Message{Key: out.Key(), Body: strconv.AppendInt(nil, n, 10)})
	})
}
