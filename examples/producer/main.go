// Producer publishes invoices, keyed by customer, to the broker in WARREN_URL.
//
//	go run ./examples/producer [-count 1000] [-every 100ms]
package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

var (
	count = flag.Int("count", 1000, "how many invoices to send")
	every = flag.Duration("every", 0, "the pause after each")
)

func main() {
	flag.Parse()
	demo.Main(run)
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
	p, err := producer.New(ctx, cluster, producer.Config{Stream: demo.Invoices.Name})
	if err != nil {
		return err
	}
	invoices, sent := producer.NewTyped(p, codec.JSON[demo.Invoice]()), 0
	for ; sent < *count && ctx.Err() == nil; sent++ {
		invoice := demo.Invoice{Customer: fmt.Sprint("customer-", sent%20), Number: sent}
		if err := invoices.Send(ctx, invoice.Customer, invoice); err != nil {
			return err
		}
		time.Sleep(*every)
	}

	// Close gets a context of its own, so that it still drains after Ctrl-C.
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	if err := p.Close(closing); err != nil {
		return err
	}
	fmt.Println(sent, "invoices are stored")
	return nil
}
