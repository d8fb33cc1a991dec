// Consumer prints the invoices that the producer example has stored at
// WARREN_URL. It has no group, so each run reads them all.
//
//	go run ./examples/consumer [-follow]
package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/superstream"
)

func main() {
	follow := flag.Bool("follow", false, "wait for more at the end")
	flag.Parse()
	demo.Main(func(ctx context.Context) error {
		cluster, err := demo.Connect(ctx, superstream.Config{})
		if err != nil {
			return err
		}
		defer cluster.Close()
		c, err := consumer.New(cluster, consumer.Config{Stream: demo.Invoices.Name, StopAtEnd: !*follow})
		if err != nil {
			return err
		}
		return c.Run(ctx, consumer.Decode(codec.JSON[demo.Invoice](), func(_ context.Context, invoice demo.Invoice, d *superstream.Delivery) error {
			_, err := fmt.Printf("%s offset %d: invoice %d for %s\n", d.Partition, d.Offset, invoice.Number, invoice.Customer)
			return err
		}))
	})
}
