// Migrate moves a queue on one broker into a super stream on another, keyed by a
// field of each message, and then checks that each customer's orders kept their order.
//
//	go run ./examples/migrate [-from amqp://... -to rabbitmq-stream://...]
//
// Without URLs it starts two throwaway brokers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// name is that of the queue and of the super stream.
const name, orders, customers = "example-migration", 10_000, 50

type order struct {
	Customer string `json:"customer"`
	Number   int    `json:"number"`
}

func main() {
	from := flag.String("from", "", "the old broker's AMQP `URL` (default: a throwaway broker)")
	to := flag.String("to", "", "the new broker's stream `URL` (default: a throwaway broker)")
	flag.Parse()
	if err := run(*from, *to, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(from, to string, out io.Writer) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if (from == "") != (to == "") {
		return errors.New("give both -from and -to, or neither")
	} else if from == "" {
		log.Print("starting two throwaway brokers")
		brokers, err := brokertest.Start(ctx, brokertest.Config{Nodes: 2, Standalone: true})
		if err != nil {
			return err
		}
		defer brokers.Close()
		from, to = brokers.Node(0).AMQPURL(), brokers.Node(1).URL()
	}
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: []string{to}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := topology.Declare(ctx, cluster, topology.Spec{Name: name, Partitions: 3}); err != nil {
		return err
	}
	defer func() { // so that the example can run again
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, topology.Delete(ctx, cluster, name), queue.Delete(ctx, queue.Connection{URL: from}, name))
	}()
	if err := fill(ctx, from); err != nil {
		return err
	}

	s, err := shovel.New("migration", shovel.Definition{
		SrcURI: []string{from}, SrcQueue: name, SrcDeleteAfter: shovel.QueueLength,
		DestURI: []string{to}, DestSuperStream: name, DestKey: "field:customer",
	}, shovel.Options{})
	if err != nil {
		return err
	}
	if err := s.Run(ctx); err != nil {
		return err
	}
	fmt.Fprintln(out, "moved", s.Status().Forwarded, "orders")
	return check(ctx, cluster, out)
}

func fill(ctx context.Context, url string) (err error) {
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{
		Connection: queue.Connection{URL: url}, RoutingKey: name, Confirm: queue.ConfirmBatch, BatchSize: 1000,
		Declare: queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: name}}},
	})
	if err != nil {
		return err
	}
	typed := queue.NewTyped(p, codec.JSON[order]())
	for i := 0; i < orders && err == nil; i++ {
		err = typed.Send(ctx, queue.Message{}, order{Customer: fmt.Sprint("customer-", i%customers), Number: i/customers + 1})
	}
	return errors.Join(err, p.Close(ctx))
}

func check(ctx context.Context, cluster *superstream.Cluster, out io.Writer) error {
	c, err := consumer.New(cluster, consumer.Config{Stream: name, StopAtEnd: true})
	if err != nil {
		return err
	}
	var mu sync.Mutex // Partitions are handled concurrently.
	last, counts := map[string]int{}, map[string]int{}
	err = c.Run(ctx, consumer.Decode(codec.JSON[order](), func(_ context.Context, o order, d *superstream.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		if o.Number > last[o.Customer]+1 { // A lower number is a repeat after a reconnect.
			return fmt.Errorf("%s: order %d follows order %d", o.Customer, o.Number, last[o.Customer])
		}
		last[o.Customer] = max(last[o.Customer], o.Number)
		counts[d.Partition]++
		return nil
	}))
	if err != nil {
		return err
	}
	for _, partition := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(out, partition, "holds", counts[partition])
	}
	fmt.Fprintln(out, "the orders of", len(last), "customers are in order")
	return nil
}
