package pipeline_test

import (
	"bytes"
	"context"
	"log"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func Example() {
	type order struct {
		Region string
		Cents  int
	}
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: []string{"rabbitmq-stream://localhost"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer cluster.Close()

	p, err := pipeline.New(cluster, pipeline.Config{
		From: consumer.Config{Stream: "orders", Group: "by-region"},
		To:   producer.Config{Stream: "orders-by-region"},
	})
	if err == nil {
		err = p.Run(ctx, pipeline.Typed(codec.JSON[order](), codec.JSON[order](),
			func(ctx context.Context, o order, _ *superstream.Delivery, out pipeline.TypedOutput[order]) error {
				return out.Send(ctx, o.Region, o)
			}))
	}
	log.Print(err)
}

func ExampleOutput_SendTo() {
	var cluster, archive *superstream.Cluster // from superstream.Connect

	p, err := pipeline.New(cluster, pipeline.Config{
		From:   consumer.Config{Stream: "orders", Group: "split"},
		To:     producer.Config{Stream: "order-lines"},
		Others: []pipeline.Destination{{Name: "archive", To: producer.Config{Stream: "orders"}, Cluster: archive}},
	})
	if err != nil {
		log.Fatal(err)
	}
	err = p.Run(context.Background(), func(ctx context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		customer, _ := d.Key()
		for line := range bytes.Lines(d.Body) {
			if err := out.Send(ctx, superstream.Message{Key: customer, Body: line}); err != nil {
				return err
			}
		}
		return out.SendTo(ctx, "archive", superstream.Message{Key: customer, Body: d.Body})
	})
	log.Print(err)
}
