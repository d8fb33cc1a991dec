// Parallel runs a slow handler once for each partition, and then 64 times for
// each, with every key still in order.
//
//	go run ./examples/parallel
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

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
	for n := 0; n < 1000 && err == nil; n++ {
		err = p.Send(ctx, superstream.Message{Key: fmt.Sprint("customer-", n%250), Body: []byte("call a slow service")})
	}
	if err := errors.Join(err, p.Close(ctx)); err != nil {
		return err
	}

	for _, handlers := range []int{1, 64} {
		c, err := consumer.New(cluster, consumer.Config{Stream: stream, Concurrency: handlers, StopAtEnd: true})
		if err != nil {
			return err
		}
		var latest sync.Map // each key's last offset
		began := time.Now()
		err = c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
			time.Sleep(5 * time.Millisecond)
			key, _ := d.Key()
			if before, ok := latest.Swap(key, d.Offset); ok && before.(int64) > d.Offset {
				return fmt.Errorf("%s is out of order", key)
			}
			return nil
		})
		if err != nil {
			return err
		}
		fmt.Printf("Concurrency %d: every key in order, in %v\n", handlers, time.Since(began).Round(time.Millisecond))
	}
	return nil
}
