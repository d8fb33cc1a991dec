package shovel_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

func Example() {
	ctx := context.Background()
	s, err := shovel.New("orders", shovel.Definition{
		SrcURI: []string{"amqp://guest:guest@old.example.com"}, SrcQueue: "orders",
		DestURI: []string{"rabbitmq-stream://guest:guest@new.example.com"}, DestSuperStream: "orders",
		DestKey: "field:customer",
	}, shovel.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleNewIngest() {
	ctx := context.Background()
	key, err := shovel.ParseKey("field:user_id")
	if err != nil {
		log.Fatal(err)
	}
	s, err := shovel.NewIngest(shovel.IngestConfig{
		Reader:      queue.ReaderConfig{Sources: []queue.Source{{Queue: "users"}}},
		Cluster:     superstream.Config{URLs: []string{"rabbitmq-stream://guest:guest@localhost:5552"}},
		Producer:    producer.Config{Stream: "users"},
		Key:         key,
		Deduplicate: queue.ByMessageID,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := s.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleParseDefinition() {
	_, err := shovel.ParseDefinition([]byte(`{"src-uri": "amqp://a", "src-queue": "q", "dest-uri": "amqp://a", "dest-queue": "q"}`))
	fmt.Println(err)
	// Output: invalid configuration: the destination is the shovel's own source
}
