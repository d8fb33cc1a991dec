package producer_test

import (
	"context"
	"errors"
	"log"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// The examples take these as given.
var (
	ctx     = context.Background()
	cluster *superstream.Cluster
	p       *producer.Producer
	msg     superstream.Message
)

func Example() {
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	log.Print(publish(cluster, "customer-7", []byte("an invoice")))
}

func publish(cluster *superstream.Cluster, customer string, body []byte) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "invoices"})
	if err != nil {
		return err
	}
	err = p.Send(ctx, superstream.Message{Key: customer, Body: body})
	return errors.Join(err, p.Close(ctx)) // nil: the message is stored
}

func ExampleProducer_SendAsync() {
	err := p.SendAsync(ctx, msg, func(r producer.Result) {
		if failure, ok := errors.AsType[*producer.SendError](r.Err); ok {
			log.Printf("failed in %s: %v; may be stored: %t", r.Partition, failure.Err, failure.MaybeStored)
		}
	})
	if err != nil {
		log.Print("refused: ", err)
	}
}

func ExampleNewTyped() {
	type Invoice struct{ Customer string }
	invoice := Invoice{Customer: "customer-7"}
	invoices := producer.NewTyped(p, codec.JSON[Invoice]())
	err := invoices.Send(ctx, invoice.Customer, invoice)
	log.Print(err)
}

func ExampleConfig_bindingKeys() {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "invoices", Routing: partition.BindingKey()})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(p.SendWait(ctx, superstream.Message{Key: "eu"}), p.Close(ctx))
}

// Running this again, after a crash or with more rows, stores nothing twice.
func ExampleConfig_named() { log.Print(importRows(nil)) }

type row struct {
	ID       uint64
	Customer string
	Body     []byte
}

func importRows(rows []row) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "invoices", Name: "outbox"})
	if err != nil {
		return err
	}
	for _, row := range rows { // in the order of their ids
		if err = p.Send(ctx, superstream.Message{Key: row.Customer, Body: row.Body, Sequence: row.ID}); err != nil {
			break
		}
	}
	return errors.Join(err, p.Close(ctx))
}
