package pipeline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A second run copies nothing again. This runs on a cluster in memory.
func ExampleCopy() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx := context.Background()
	fake, err := fakecluster.Start(fakecluster.Config{})
	check(err)
	defer fake.Close()
	cluster, err := superstream.Connect(ctx, fake.ClientConfig())
	check(err)
	defer cluster.Close()
	check(topology.Declare(ctx, cluster, topology.Spec{Name: "orders", Partitions: 1}))
	check(topology.Declare(ctx, cluster, topology.Spec{Name: "archive", Partitions: 1}))

	p, err := producer.New(ctx, cluster, producer.Config{Stream: "orders"})
	check(err)
	check(p.Send(ctx, superstream.Message{Key: "acme", Body: []byte("an order")}))
	check(p.Close(ctx))

	for range 2 {
		copier, err := pipeline.New(cluster, pipeline.Config{
			From: consumer.Config{Stream: "orders", Group: "archiving", StopAtEnd: true},
			To:   producer.Config{Stream: "archive"},
		})
		check(err)
		check(copier.Run(ctx, pipeline.Copy))
	}

	c, err := consumer.New(cluster, consumer.Config{Stream: "archive", StopAtEnd: true})
	check(err)
	for d, err := range c.Messages(ctx) {
		check(err)
		fmt.Println(d.Partition, string(d.Body))
	}
	// Output: archive-0 an order
}
