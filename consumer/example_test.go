package consumer_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// The examples take these as given.
var (
	ctx     = context.Background()
	cluster *superstream.Cluster
	c       *consumer.Consumer
)

func bill(context.Context, []byte) error { return nil }

func Example() {
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	log.Print(runBilling(cluster))
}

func runBilling(cluster *superstream.Cluster) error {
	c, err := consumer.New(cluster, consumer.Config{Stream: "invoices", Group: "billing"})
	if err != nil {
		return err
	}
	return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
		return bill(ctx, d.Body)
	})
}

func ExampleConsumer_Messages() {
	for d, err := range c.Messages(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Partition, d.Offset, string(d.Body))
	}
}

func ExampleDecode() {
	type Invoice struct{ Cents int64 }
	err := c.Run(ctx, consumer.Decode(codec.JSON[Invoice](), func(ctx context.Context, invoice Invoice, d *superstream.Delivery) error {
		fmt.Println(d.Offset, invoice.Cents)
		return nil
	}))
	log.Print(err)
}

func ExampleFailurePolicy() {
	c, err := consumer.New(cluster, consumer.Config{
		Stream: "invoices", Group: "billing",
		OnFailure: consumer.FailurePolicy{Retries: 5, Then: consumer.DeadLetter, DeadLetterStream: "invoices-failed"},
	})
	fmt.Println(c, err)
}

func ExampleConfig_concurrency() {
	c, err := consumer.New(cluster, consumer.Config{Stream: "invoices", Group: "billing", Concurrency: 64})
	fmt.Println(c, err)
}

func ExampleConfig_keyOf() {
	cfg := consumer.Config{Stream: "invoices", Concurrency: 64}
	cfg.KeyOf = func(d *superstream.Delivery) string {
		properties, err := d.Properties()
		if err != nil {
			return ""
		}
		return properties.GroupID
	}
	fmt.Println(consumer.New(cluster, cfg))
}

func ExampleReset() {
	group := consumer.Config{Stream: "invoices", Group: "billing"}
	changes, err := consumer.Reset(ctx, cluster, group, consumer.AtTime(time.Now().Add(-time.Hour)))
	fmt.Println(changes, err)
}

func ExamplePosition() {
	fmt.Println(consumer.First(), consumer.AtOffset(42), consumer.AtTime(time.Unix(0, 0)))
	// Output: first 42 1970-01-01T00:00:00Z
}

func ExampleConsumer_RunChunks() {
	var (
		ctx   context.Context
		c     *consumer.Consumer
		total atomic.Int64
	)
	err := c.RunChunks(ctx, func(ctx context.Context, chunk *consumer.Chunk) error {
		size := 0
		for chunk.Next() {
			size += len(chunk.Body())
		}
		total.Add(int64(size))
		return nil
	})
	log.Print(err)
}

func ExampleConsumer_RunDeferred() {
	var (
		ctx context.Context
		c   *consumer.Consumer
		p   *producer.Producer
	)
	err := c.RunDeferred(ctx, func(ctx context.Context, d *superstream.Delivery, done func(error)) error {
		return p.SendAsync(ctx, superstream.Message{Body: d.Body}, func(r producer.Result) { done(r.Err) })
	})
	log.Print(err)
}

func ExampleOutage() {
	var (
		ctx context.Context
		c   *consumer.Consumer
		db  *sql.DB
	)
	err := c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
		cents, err := strconv.Atoi(string(d.Body))
		if err != nil {
			return consumer.BadMessage(err) // No retry can help.
		}
		_, err = db.ExecContext(ctx, `UPDATE totals SET cents = cents + $1`, cents)
		return consumer.Outage(err) // It is tried until the database is back.
	})
	log.Print(err)
}

func ExampleConsumer_RunSink() {
	var (
		ctx    context.Context
		c      *consumer.Consumer
		upload func(context.Context, []byte) error
	)
	err := c.RunSink(ctx, consumer.Batching{Messages: 5000, Wait: 2 * time.Second}, func(ctx context.Context, batch []superstream.Delivery) error {
		var lines []byte
		for _, d := range batch {
			lines = append(append(lines, d.Body...), '\n')
		}
		return consumer.Outage(upload(ctx, lines))
	})
	log.Print(err)
}

func ExampleTail() {
	c, err := consumer.New(cluster, consumer.Config{
		Stream: "invoices", Start: consumer.Tail(1000), StopAtEnd: true,
		Match: func(d *superstream.Delivery) bool {
			customer, _ := d.Key()
			return customer == "acme"
		},
	})
	fmt.Println(c, err)
}

func ExampleConfig_stopAt() {
	now := time.Now()
	c, err := consumer.New(cluster, consumer.Config{
		Stream: "invoices",
		Start:  consumer.AtTime(now.Add(-2 * time.Hour)),
		StopAt: consumer.AtTime(now.Add(-time.Hour)),
	})
	fmt.Println(c, err)
}
