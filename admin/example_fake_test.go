package admin_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// One named stream and group need no management API. This runs on a cluster in memory.
func ExampleMonitor() {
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

	p, err := producer.New(ctx, cluster, producer.Config{Stream: "orders"})
	check(err)
	check(p.Send(ctx, superstream.Message{Key: "acme", Body: []byte("an order")}))
	check(p.Close(ctx))

	client, err := admin.New(cluster, admin.Config{})
	check(err)
	defer client.Close()
	monitor, err := client.Monitor(admin.MonitorConfig{Stream: "orders", Group: "billing"})
	check(err)
	defer monitor.Close()
	streams, err := monitor.Look(ctx)
	check(err)
	fmt.Println("lag:", streams[0].Groups[0].Lag())
	// Output: lag: 1
}
