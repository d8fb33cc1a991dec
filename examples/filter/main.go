// Filter publishes the orders of 20 regions, and reads those of one.
//
//	go run ./examples/filter
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func main() { demo.Scratch(run) }

func run(ctx context.Context, cluster *superstream.Cluster, stream string) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
	if err != nil {
		return err
	}
	for n := 0; n < 20_000 && err == nil; n++ {
		region := fmt.Sprint("region-", n/1000)
		err = p.Send(ctx, superstream.Message{Key: fmt.Sprint("order-", n), FilterValue: region, Body: []byte("an order")})
	}
	if err := errors.Join(err, p.Close(ctx)); err != nil {
		return err
	}

	c, err := consumer.New(cluster, consumer.Config{Stream: stream, Filter: []string{"region-7"}, StopAtEnd: true})
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for d, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		counts[d.FilterValue()]++
	}
	fmt.Println("of 20000 orders, the consumer saw", counts)
	return nil
}
