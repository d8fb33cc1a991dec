// Group is one instance of a billing service. Run it in several terminals, start
// and stop them, and watch the partitions move while no invoice is missed.
//
//	go run ./examples/broker       # once; export what it prints in the others
//	go run ./examples/group
//	go run ./examples/producer -every 200ms
package main

import (
	"context"
	"fmt"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func main() { demo.Main(run) }

func say(what string) func(context.Context, superstream.PartitionEvent) {
	return func(_ context.Context, e superstream.PartitionEvent) {
		fmt.Printf("== %s %s, handled up to offset %d\n", what, e.Partition, e.Offset)
	}
}

func run(ctx context.Context) error {
	cluster, err := demo.Connect(ctx, superstream.Config{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := topology.Declare(ctx, cluster, demo.Invoices); err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{
		Stream: demo.Invoices.Name, Group: "billing",
		OnAssigned: func(ctx context.Context, e superstream.PartitionEvent) error { say("assigned")(ctx, e); return nil },
		OnRevoked:  say("revoked"), OnLost: say("lost"),
	})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		_, err := fmt.Printf("%s offset %d: %s\n", d.Partition, d.Offset, d.Body)
		return err
	})
}
