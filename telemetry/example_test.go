package telemetry_test

import (
	"context"
	"log"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/telemetry"
)

func Example() {
	if err := runBilling(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func runBilling(ctx context.Context) error {
	tel, err := telemetry.New(telemetry.Config{}) // OpenTelemetry's global providers
	if err != nil {
		return err
	}
	clusterConfig := superstream.Config{URLs: []string{"rabbitmq-stream://localhost"}}
	tel.Cluster(&clusterConfig)
	cluster, err := superstream.Connect(ctx, clusterConfig)
	if err != nil {
		return err
	}
	defer cluster.Close()

	billing := consumer.Config{Stream: "invoices", Group: "billing"}
	tel.Consumer(&billing)
	defer tel.ObserveLag(cluster, billing)()

	c, err := consumer.New(cluster, billing)
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		log.Printf("%s", d.Body) // The context holds a span in the message's trace.
		return nil
	})
}
