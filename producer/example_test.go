package producer_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"strings"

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

func ExampleProducer_SendBatch() {
	batch := []superstream.Message{{Key: "customer-7", Body: []byte("one")}, {Key: "customer-8", Body: []byte("two")}}
	n, err := p.SendBatch(ctx, batch)
	if err != nil {
		log.Printf("%d were accepted, and the next was refused: %v", n, err)
	}
}

// Running this again, after a crash or once lines have been appended, stores nothing twice.
func ExampleConfig_named() { log.Print(importLines(os.Stdin)) }

func importLines(file io.Reader) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: "invoices", Name: "invoices.csv"})
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(file)
	for number := uint64(1); err == nil && lines.Scan(); number++ {
		customer, _, _ := strings.Cut(lines.Text(), ",")
		err = p.Send(ctx, superstream.Message{Key: customer, HasKey: true, Body: lines.Bytes(), Sequence: number})
	}
	return errors.Join(err, lines.Err(), p.Close(ctx))
}
