package grow_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func ExamplePartitions() {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	amqp := queue.Connection{URL: "amqp://guest:guest@localhost:5672/"}
	added, err := grow.Partitions(ctx, cluster, amqp, topology.Spec{Name: "invoices", Partitions: 6, MaxAge: 24 * time.Hour})
	fmt.Println(added, err)
}
