package state_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Each run goes on with the totals that the last has left. This runs on a cluster in memory.
func ExampleValue() {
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
	check(topology.Declare(ctx, cluster, topology.Spec{Name: "sales", Partitions: 2}))
	check(topology.Declare(ctx, cluster, topology.Spec{Name: "totals", Partitions: 1}))
	sales, err := producer.New(ctx, cluster, producer.Config{Stream: "sales"})
	check(err)

	total := state.Value("total", codec.JSON[int]())
	p, err := pipeline.New(cluster, pipeline.Config{
		From:  consumer.Config{Stream: "sales", Group: "adding", StopAtEnd: true},
		To:    producer.Config{Stream: "totals"},
		State: []state.Spec{total},
	})
	check(err)
	for _, cents := range []string{"250", "100"} {
		check(sales.SendWait(ctx, superstream.Message{Key: "acme", Body: []byte(cents)}))
		check(p.Run(ctx, pipeline.Typed(codec.JSON[int](), codec.JSON[int](),
			func(ctx context.Context, cents int, _ *superstream.Delivery, to pipeline.TypedOutput[int]) error {
				out := to.Output
				total.Set(out, total.Get(out)+cents)
				return to.Send(ctx, out.Key(), total.Get(out))
			})))
	}
	check(sales.Close(ctx))

	for entry, err := range state.Read(ctx, cluster, "sales", "adding") {
		check(err)
		fmt.Println(entry.Name, entry.Key, string(entry.Value))
	}
	// Output: total acme 350
}
