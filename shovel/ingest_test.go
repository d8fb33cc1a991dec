package shovel_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/codec/protobuf"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

// ingestion is from src to s, keyed and deduplicated by message id.
func (r *rig) ingestion() shovel.IngestConfig {
	cfg := shovel.IngestConfig{
		Reader:  queue.ReaderConfig{Connection: queue.Connection{URL: r.URL}, Sources: []queue.Source{{Queue: "src"}}},
		Cluster: superstream.Config{URLs: []string{r.streamURL}}, Producer: producer.Config{Stream: "s"}, Deduplicate: queue.ByMessageID,
	}
	cfg.Key, _ = shovel.ParseKey("property:message-id")
	return cfg
}

func (r *rig) ingest(cfg shovel.IngestConfig) *job {
	r.t.Helper()
	s, err := shovel.NewIngest(cfg)
	r.Must(err)
	return start(r.t, s)
}

func (j *job) settled(n int64) *job {
	j.t.Helper()
	return j.until("the messages to be settled", func(s shovel.Status) bool { return s.Forwarded+s.Duplicates >= n })
}

func TestWindowIsRebuiltFromTheStream(t *testing.T) {
	r := shared(t)
	r.stream("s", 3)
	r.Put("src", amqptest.Numbers(100)...)
	r.Put("src", "7")
	is(t, "the first run's duplicates", r.ingest(r.ingestion()).settled(101).stop().Duplicates, 1)
	r.Put("src", amqptest.Numbers(150)...)
	is(t, "the second run's duplicates", r.ingest(r.ingestion()).settled(150).stop().Duplicates, 100)
	exactlyOnce(t, bodies(r.stored("s")), 150)
	is(t, "the source's length", r.Ready("src"), 0)
}

func TestLostAcknowledgementsStoreNothingTwice(t *testing.T) {
	r := shared(t)
	r.stream("s", 3)
	cfg := r.ingestion()
	var proxy *brokertest.Proxy
	proxy, cfg.Reader.Connection.URL = r.Proxy()
	j := r.ingest(cfg).running()
	proxy.Hold(brokertest.ToServer)
	r.Put("src", amqptest.Numbers(100)...)
	j.forwarded(100)
	proxy.Cut()
	proxy.Release(brokertest.ToServer)
	is(t, "the duplicates", j.settled(200).stop().Duplicates, 100)
	exactlyOnce(t, bodies(r.stored("s")), 100)
}

func TestStandbySeesWhatItsPredecessorStored(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	r.Delete("src")
	r.Queue("src", amqp.Table{"x-single-active-consumer": true})
	active := r.ingest(r.ingestion()).running()
	standby := r.ingest(r.ingestion()).running()
	r.Put("src", "0", "1")
	active.forwarded(2).stop()
	r.Put("src", "1", "2")
	standby.settled(2).stop()
	exactlyOnce(t, bodies(r.stored("s")), 3)
}

func TestIDsBelongToTheirQueue(t *testing.T) {
	r := shared(t)
	r.stream("s", 2)
	cfg := r.ingestion()
	cfg.Reader.Sources, cfg.Deduplicate = []queue.Source{{Queue: "src"}, {Queue: "dest"}}, queue.ByCorrelationID
	for range 2 {
		for _, name := range []string{"src", "dest"} {
			r.Publish("", name, amqp.Publishing{CorrelationId: "urn:uuid:550e8400-e29b-41d4-a716-446655440000", MessageId: "key", Body: []byte(name)})
		}
		r.ingest(cfg).settled(2).stop()
	}
	is(t, "the count stored", len(r.stored("s")), 2)
}

func TestBadMessagesOnTheWayIntoAStream(t *testing.T) {
	r := shared(t)
	r.stream("s", 1)
	r.Put("src", `{"n":1}`, `{"n":"x"}`, `{"n":3}`)
	r.Publish("", "src", amqp.Publishing{Body: []byte(`{"n":4}`)}) // It has no id.
	cfg := r.ingestion()
	cfg.Reader.IdleTimeout = 200 * time.Millisecond
	cfg.Reader.Sources[0].Handler = queue.Decode(codec.JSON[struct{ N int }](), func(context.Context, struct{ N int }, *queue.Delivery) error { return nil })
	testutil.Fails(t, r.ingest(cfg).Wait(), nil, `queue "src"`, `field "`, "stays in the queue")
	r.WaitReady("src", 3)

	cfg.Reader.Sources[0].OnBadMessage = queue.Skip
	j := r.ingest(cfg)
	testutil.Fails(t, j.Wait(), queue.ErrIdle)
	is(t, "an idle ingestion's state", j.Status().State, shovel.Stopped)
	testutil.Equal(t, bodies(r.stored("s")), `{"n":1}`, `{"n":3}`)
}

func TestIngestionThatCannotStart(t *testing.T) {
	r := shared(t)
	testutil.Fails(t, r.ingest(r.ingestion()).Wait(), superstream.ErrNotFound, `"s"`)
	for mention, spoil := range map[string]func(*shovel.IngestConfig){
		"Stream":      func(c *shovel.IngestConfig) { c.Producer.Stream = "" },
		"Ack":         func(c *shovel.IngestConfig) { c.Reader.Ack = queue.AckOnDelivery },
		"Deduplicate": func(c *shovel.IngestConfig) { c.Deduplicate = "body" },
		"Prefetch":    func(c *shovel.IngestConfig) { c.WindowSize = 10 },
		"Sources":     func(c *shovel.IngestConfig) { c.Reader.Sources = nil },
	} {
		cfg := r.ingestion()
		spoil(&cfg)
		_, err := shovel.NewIngest(cfg)
		testutil.Fails(t, err, shovel.ErrConfig, mention)
	}
}

func TestOneCodecReadsAQueueAndASuperStream(t *testing.T) {
	schema, err := codec.ParseSchema("id bigint, tags array<string>")
	people, protoErr := protobuf.Rows(protobuf.Config{Source: `syntax = "proto3"; message P { int64 id = 1; repeated string tags = 2; }`, Message: "P"})
	if err := errors.Join(err, protoErr); err != nil {
		t.Fatal(err)
	}
	type user struct{ ID int64 }
	row := codec.Row{"id": int64(1<<63 - 1), "tags": []any{"é"}}
	t.Run("JSON", func(t *testing.T) { readBothWays(t, codec.JSON[user](), user{1<<63 - 1}) })
	t.Run("JSON rows", func(t *testing.T) { readBothWays(t, codec.JSONRows(schema), row) })
	t.Run("protobuf", func(t *testing.T) { readBothWays(t, protobuf.New[*wrapperspb.StringValue](), wrapperspb.String("é")) })
	t.Run("protobuf rows", func(t *testing.T) { readBothWays(t, people, row) })
}

// readBothWays writes v to a queue and to a stream, and reads it from the queue
// and twice from the stream: once as written there, and once as ingested.
func readBothWays[T any](t *testing.T, c codec.Codec[T], v T) {
	r, ctx := shared(t), t.Context()
	r.stream("s", 2)
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{Connection: queue.Connection{URL: r.URL}, RoutingKey: "src", GenerateMessageID: true})
	r.Must(err)
	r.Must(errors.Join(queue.NewTyped(p, c).Send(ctx, queue.Message{}, v), p.Close(ctx)))

	var read testutil.List[T]
	cfg := r.ingestion()
	cfg.Reader.Sources[0].Handler = queue.Decode(c, func(_ context.Context, v T, _ *queue.Delivery) error {
		read.Add(v)
		return nil
	})
	r.ingest(cfg).forwarded(1).stop()
	r.withCluster(func(cluster *superstream.Cluster) error {
		p, err := producer.New(ctx, cluster, producer.Config{Stream: "s"})
		r.Must(err)
		r.Must(errors.Join(producer.NewTyped(p, c).Send(ctx, "key", v), p.Close(ctx)))
		reader, err := consumer.New(cluster, consumer.Config{Stream: "s", StopAtEnd: true})
		r.Must(err)
		return reader.Run(ctx, consumer.Decode(c, func(_ context.Context, v T, _ *superstream.Delivery) error {
			read.Add(v)
			return nil
		}))
	})
	want, _ := json.Marshal(v)
	is(t, "the count read", len(read.All()), 3)
	for _, v := range read.All() {
		got, _ := json.Marshal(v)
		is(t, "the record", string(got), string(want))
	}
}
