package fakecluster_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func Example() {
	ctx := context.Background()
	fake, err := fakecluster.Start(fakecluster.Config{Nodes: 3})
	if err != nil {
		log.Fatal(err)
	}
	defer fake.Close()
	cluster, err := superstream.Connect(ctx, fake.ClientConfig())
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Close()
	if err := topology.Declare(ctx, cluster, topology.Spec{Name: "orders", Plain: true}); err != nil {
		log.Panic(err)
	}
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "orders"})
	if err != nil {
		log.Panic(err)
	}
	defer p.Close(ctx)

	fake.Leader("orders").Kill()
	fmt.Println("error:", p.SendWait(ctx, superstream.Message{Body: []byte("stored by the next leader")}))
	// Output: error: <nil>
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func TestOrdersAreHandledOnceThroughANodeKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := fakecluster.New(t, fakecluster.Config{Nodes: 3})
		cluster, err := superstream.Connect(t.Context(), fake.ClientConfig())
		must(t, err)
		defer cluster.Close()
		must(t, topology.Declare(t.Context(), cluster, topology.Spec{Name: "orders", Partitions: 2}))

		ctx, stop := context.WithCancel(t.Context())
		handled := make(chan string, 100)
		var members sync.WaitGroup
		for range 2 {
			c, err := consumer.New(cluster, consumer.Config{Stream: "orders", Group: "billing"})
			must(t, err)
			members.Go(func() {
				must(t, c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
					handled <- string(d.Body)
					return nil
				}))
			})
		}

		p, err := producer.New(ctx, cluster, producer.Config{Stream: "orders"})
		must(t, err)
		for n := range 20 {
			if n == 10 {
				fake.Leader("orders-0").Kill()
			}
			order := fmt.Sprint("order-", n)
			must(t, p.SendWait(ctx, superstream.Message{Key: order, Body: []byte(order)}))
			if got := <-handled; got != order {
				t.Errorf("handled %s, want %s", got, order)
			}
			time.Sleep(200 * time.Millisecond) // virtual time
		}
		must(t, p.Close(ctx))
		stop()
		members.Wait()
	})
}
