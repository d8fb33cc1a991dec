// Ingest reads two queues with one reader: JSON into a Go type, and protobuf into
// rows by a schema that is compiled at run time.
//
//	go run ./examples/ingest [-amqp-url amqp://guest:guest@localhost:5672/]
//
// Without a URL it starts a throwaway broker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/protobuf"
	"github.com/warren/warren/queue"
)

const usersQueue, ordersQueue = "example-users", "example-orders"

const orderProto = `syntax = "proto3";
message Order { int64 id = 1; int64 user_id = 2; repeated string items = 3; }`

type user struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

func main() {
	url := flag.String("amqp-url", os.Getenv("WARREN_AMQP_URL"), "the broker's AMQP `URL` (default: a throwaway broker)")
	flag.Parse()
	if err := run(*url, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(url string, out io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if url == "" {
		log.Print("starting a throwaway broker")
		broker, err := brokertest.Start(ctx, brokertest.Config{})
		if err != nil {
			return err
		}
		defer broker.Close()
		url = broker.AMQPURL()
	}
	orders, err := protobuf.Rows(protobuf.Config{Source: orderProto, Message: "Order"})
	if err != nil {
		return err
	}
	conn := queue.Connection{URL: url}
	if err := publish(ctx, conn, orders); err != nil {
		return err
	}
	return ingest(ctx, conn, orders, out)
}

// publish sends three users and three orders, and then one user again.
func publish(ctx context.Context, conn queue.Connection, orders codec.Codec[codec.Row]) (err error) {
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{
		Connection: conn, Confirm: queue.ConfirmBatch, Mandatory: true,
		Declare: queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: usersQueue}, {Name: ordersQueue, Type: queue.Quorum}}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close(ctx)) }() // Close waits for the confirms.

	to := func(name string, id int64) queue.Message {
		return queue.Message{RoutingKey: name, Properties: queue.Properties{MessageID: fmt.Sprint(id)}}
	}
	for _, u := range []user{{1, "Ada"}, {2, "Grace"}, {3, "Edsger"}, {1, "Ada"}} {
		if err := queue.NewTyped(p, codec.JSON[user]()).Send(ctx, to(usersQueue, u.ID), u); err != nil {
			return err
		}
	}
	for i, item := range []string{"gears", "tape", "ink"} {
		id := int64(100 + i)
		order := codec.Row{"id": id, "user_id": i + 1, "items": []string{item}}
		if err := queue.NewTyped(p, orders).Send(ctx, to(ordersQueue, id), order); err != nil {
			return err
		}
	}
	return nil
}

func ingest(ctx context.Context, conn queue.Connection, orders codec.Codec[codec.Row], out io.Writer) error {
	onUser := queue.Decode(codec.JSON[user](), func(_ context.Context, u user, d *queue.Delivery) error {
		_, err := fmt.Fprintf(out, "%s: %+v\n", d.Table, u)
		return err
	})
	onOrder := queue.Decode(orders, func(_ context.Context, row codec.Row, d *queue.Delivery) error {
		_, err := fmt.Fprintf(out, "%s: %v\n", d.Table, row)
		return err
	})
	reader, err := queue.NewReader(queue.ReaderConfig{
		Connection: conn,
		Sources: []queue.Source{
			{Queue: usersQueue, Table: "users", Handler: onUser},
			{Queue: ordersQueue, Table: "orders", Handler: onOrder},
		},
		Deduplicate: queue.ByMessageID,
		IdleTimeout: time.Second,
	})
	if err != nil {
		return err
	}
	if err := reader.Run(ctx, nil); !errors.Is(err, queue.ErrIdle) {
		return err
	}
	stats := reader.Stats()
	_, err = fmt.Fprintf(out, "%d handled, %d skipped as a duplicate\n", stats.Handled, stats.Duplicates)
	return err
}
