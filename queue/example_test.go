package queue_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/queue"
)

type User struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

func ExampleReader() {
	reader, err := queue.NewReader(queue.ReaderConfig{
		Connection: queue.Connection{URL: "amqp://guest:guest@localhost:5672/"},
		Sources:    []queue.Source{{Queue: "users"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	err = reader.Run(context.Background(), queue.Decode(codec.JSON[User](), func(_ context.Context, u User, d *queue.Delivery) error {
		fmt.Println(d.Table, u.Name)
		return nil
	}))
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleReader_checkpoint() {
	var batch []User
	window := queue.NewWindow(100_000)
	save := func([]User, []byte) error { return nil } // one transaction in the application's database

	reader, err := queue.NewReader(queue.ReaderConfig{
		Sources:     []queue.Source{{Queue: "users"}},
		Deduplicate: queue.ByMessageID,
		Window:      window,
		Ack:         queue.AckAtCheckpoint,
		Checkpoint: func(context.Context) error {
			ids, err := window.MarshalBinary()
			if err == nil {
				err = save(batch, ids)
			}
			batch = batch[:0]
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	err = reader.Run(context.Background(), queue.Decode(codec.JSON[User](), func(_ context.Context, u User, _ *queue.Delivery) error {
		batch = append(batch, u)
		return nil
	}))
	if err != nil {
		log.Fatal(err)
	}
}

func ExamplePublisher() {
	ctx := context.Background()
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{
		Connection: queue.Connection{URL: "amqp://guest:guest@localhost:5672/"},
		Declare:    queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: "users", Type: queue.Quorum}}},
		RoutingKey: "users",
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := queue.NewTyped(p, codec.JSON[User]()).Send(ctx, queue.Message{}, User{ID: 7, Name: "Ada"}); err != nil {
		log.Fatal(err)
	}
	if err := p.Close(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleWindow() {
	w := queue.NewWindow(2)
	for _, id := range []string{"a", "b", "a", "c", "a"} {
		fmt.Print(w.Add("users", id), " ")
	}
	// Output: true true false true true
}
