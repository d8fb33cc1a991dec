package producer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// A named producer that sends its input again stores nothing twice. This runs on a cluster in memory.
func Example_replay() {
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
	check(topology.Declare(ctx, cluster, topology.Spec{Name: "invoices", Partitions: 3}))

	for range 2 {
		p, err := producer.New(ctx, cluster, producer.Config{Stream: "invoices", Name: "import"})
		check(err)
		msg := superstream.Message{Key: "acme", Body: []byte("an invoice"), Sequence: 1}
		check(p.SendAsync(ctx, msg, func(r producer.Result) { fmt.Println("duplicate:", r.Duplicate, r.Err) }))
		check(p.Close(ctx))
	}
	// Output:
	// duplicate: false <nil>
	// duplicate: true <nil>
}
