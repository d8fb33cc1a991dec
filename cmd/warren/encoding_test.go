package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

func TestAGzippedBodyIsReadEverywhereAndMovedAsItIs(t *testing.T) {
	e := streamtest.Shared(t)
	sh, client := newShell(t, e.Broker), amqptest.New(t, e.Broker, 0)
	var body bytes.Buffer
	w := gzip.NewWriter(&body)
	fmt.Fprint(w, `{"id":"a","to":"b"}`)
	e.Must(w.Close())
	for _, name := range []string{"printed", "ingested", "shovelled", "decoded"} {
		client.Queue(name, nil)
		client.Publish("", name, amqp.Publishing{Body: body.Bytes(), ContentEncoding: "gzip"})
	}
	for _, name := range []string{"s", "copied", "piped"} {
		e.Declare(name, 1)
	}
	ingest := func(config string) []string {
		return sh.ok("", "queue", "ingest", "--until-idle", "300ms", "--config", sh.file("in.yaml", config))
	}
	sh.expectLines(ingest("sources: [{queue: printed}]"), `{"table":"printed","row":{"id":"a","to":"b"}}`)
	ingest("{sources: [{queue: ingested}], sink: {super_stream: s, key_field: id}}")
	sh.ok("", "shovel", "run", "--config", sh.file("shovels.yaml", fmt.Sprintf(
		"shovels: {one: {src-uri: %q, src-queue: shovelled, dest-uri: %q, dest-super-stream: s, dest-key: 'field:id', src-delete-after: 1}}", client.URL, e.Broker.URL())))
	sh.ok("", "copy", "s", "copied", "--key-field", "to", "--until-end")
	var keys []string
	for _, d := range append(e.Stored("s").All(), e.Stored("copied").All()...) {
		key, _ := d.Key()
		keys = append(keys, key)
		testutil.Equal(t, d.Body, body.Bytes()...)
	}
	testutil.Equal(t, keys, "a", "a", "b", "b")

	type order struct{ ID string }
	orders := codec.JSON[order]()
	p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, To: producer.Config{Stream: "piped"}})
	e.Must(err)
	e.Must(p.Run(e.Ctx, pipeline.Typed(orders, codec.String(), func(ctx context.Context, o order, _ *superstream.Delivery, out pipeline.TypedOutput[string]) error {
		return out.Send(ctx, "", o.ID)
	})))
	sh.expectLines(sh.ok("", "consume", "piped", "--until-end"), "a", "a")
	var read testutil.List[string]
	e.Must(e.Consumer(consumer.Config{Stream: "s", MaxMessages: 1}).Run(e.Ctx, consumer.Decode(orders, func(_ context.Context, o order, _ *superstream.Delivery) error {
		read.Add(o.ID)
		return nil
	})))
	reader, err := queue.NewReader(queue.ReaderConfig{Connection: queue.Connection{URL: client.URL}, Sources: []queue.Source{{Queue: "decoded"}}})
	e.Must(err)
	reading, stop := context.WithCancel(e.Ctx)
	defer stop()
	e.Must(reader.Run(reading, queue.Decode(orders, func(_ context.Context, o order, _ *queue.Delivery) error {
		read.Add(o.ID)
		stop()
		return nil
	})))
	testutil.Equal(t, read.All(), "a", "a")
}
