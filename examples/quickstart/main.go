// Quickstart publishes keyed invoices to a super stream, reads them back and
// prints each partition's count.
//
//	go run ./examples/quickstart
//
// It starts a throwaway broker unless WARREN_URL names one. If there is no way to
// run RabbitMQ, it uses a fake cluster in memory.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	url := os.Getenv("WARREN_URL")
	if url == "" {
		broker, err := demo.StartBroker(ctx)
		if err != nil {
			return err
		}
		defer broker.Close()
		url = broker.URL
	}

	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: []string{url}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	name := "invoices-" + rand.Text()[:6] // It is deleted at the end, so it must be nobody else's.
	if err := topology.Declare(ctx, cluster, topology.Spec{Name: name, Partitions: 3}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topology.Delete(context.WithoutCancel(ctx), cluster, name)) }()

	p, err := producer.New(ctx, cluster, producer.Config{Stream: name})
	if err != nil {
		return err
	}
	for n := range 10_000 {
		msg := superstream.Message{Key: fmt.Sprint("customer-", n%100), Body: fmt.Appendf(nil, `{"invoice":%d}`, n)}
		if err := p.Send(ctx, msg); err != nil {
			return err
		}
	}
	if err := p.Close(ctx); err != nil { // nil means that all are stored
		return err
	}

	c, err := consumer.New(cluster, consumer.Config{Stream: name, StopAtEnd: true})
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for d, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		counts[d.Partition]++
	}
	for _, partition := range slices.Sorted(maps.Keys(counts)) {
		fmt.Printf("%s: %d invoices\n", partition, counts[partition])
	}
	return nil
}
