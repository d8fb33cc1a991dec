package topology_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	spec := topology.Spec{Name: "invoices", Partitions: 3, MaxAge: 7 * 24 * time.Hour, MaxBytes: 50 << 30}
	if err := topology.Declare(ctx, cluster, spec); err != nil {
		log.Print(err)
	}
	stream, err := topology.Discover(ctx, cluster, "invoices")
	fmt.Println(stream.Partitions, err)
}

func ExampleSpec_Bindings() {
	fmt.Println(topology.Spec{Name: "invoices", BindingKeys: []string{"eu", "us"}}.Bindings())
	// Output: [{invoices-eu eu} {invoices-us us}] <nil>
}
