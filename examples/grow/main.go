// Grow takes a super stream from 3 to 6 partitions, under a producer and a
// consumer that keep running.
//
//	go run ./examples/grow
//
// It starts a throwaway broker unless WARREN_URL and WARREN_AMQP_URL name one.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func main() { demo.Scratch(run) }

func run(ctx context.Context, cluster *superstream.Cluster, stream string) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream, RefreshInterval: time.Second})
	if err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: stream, RefreshInterval: time.Second})
	if err != nil {
		return err
	}
	work, running := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(running)
	work.Go(func() (err error) {
		for n := 0; running.Err() == nil && err == nil; n++ {
			err = p.SendWait(ctx, superstream.Message{Key: fmt.Sprint("customer-", n)})
		}
		return errors.Join(err, p.Close(ctx))
	})
	work.Go(func() error {
		defer stop()
		seen := map[string]bool{}
		for d, err := range c.Messages(running) {
			if err != nil {
				return err
			}
			if seen[d.Partition] {
				continue
			}
			fmt.Println("first message from", d.Partition)
			seen[d.Partition] = true
			if len(seen) == 6 {
				break
			} else if len(seen) == 3 {
				amqp := queue.Connection{URL: os.Getenv("WARREN_AMQP_URL")}
				added, err := grow.Partitions(ctx, cluster, amqp, topology.Spec{Name: stream, Partitions: 6})
				if err != nil {
					return err
				}
				fmt.Println("added", added)
			}
		}
		return nil
	})
	return work.Wait()
}
