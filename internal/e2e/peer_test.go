package e2e

import (
	"context"
	"fmt"
	"io"
	"log"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
	"go.uber.org/goleak"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // The official client's logger is the process's.
	// It also leaves goroutines that sleep for a while after Close.
	const peer = "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream."
	testutil.Main(m, goleak.IgnoreAnyFunction(peer+"(*SuperStreamConsumer).Close.func1"), goleak.IgnoreAnyFunction(peer+"(*SuperStreamProducer).Close.func1"))
}

// official connects the official Go client.
func official(e *streamtest.Env) *stream.Environment {
	env, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(e.Broker.URL()).SetReadBuffer(4 << 20).SetWriteBuffer(4 << 20))
	e.Must(err)
	e.T.Cleanup(func() { _ = env.Close() })
	return env
}

func awaitStored(e *streamtest.Env, name string, n int) (log *streamtest.Log) {
	testutil.Eventually(e.T, "messages to be stored", func() bool { log = e.Stored(name); return log.Len() >= n })
	return log
}

// collected is what the official client's consumers get.
type collected struct {
	streamtest.Log
	messages sync.Map // by number
}

func (c *collected) handle(at stream.ConsumerContext, m *amqp.Message) {
	d := &superstream.Delivery{Partition: at.Consumer.GetStreamName(), Body: m.GetData()}
	c.messages.Store(streamtest.Number(d), m)
	_ = c.Handle(context.Background(), d)
}

func keyOf(n int) string {
	if n == 0 {
		return ""
	}
	return []string{"customer-", "客户-", "é", "🐇 "}[n%4] + strconv.Itoa(n)
}

func TestKeysLandWhereTheOfficialClientPutsThem(t *testing.T) {
	for _, partitions := range []int{3, 12} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			const n = 10_000
			e := streamtest.Shared(t)
			env := official(e)
			e.Must(env.DeclareSuperStream("theirs", stream.NewPartitionsOptions(partitions)))
			e.Declare("theirs", partitions)
			e.Declare("ours", partitions)
			theirs, err := env.NewSuperStreamProducer("theirs", stream.NewSuperStreamProducerOptions(stream.NewHashRoutingStrategy(func(m message.StreamMessage) string {
				i, _ := strconv.Atoi(string(m.GetData()[0]))
				return keyOf(i)
			})))
			e.Must(err)
			defer theirs.Close()
			ours := e.Producer(producer.Config{Stream: "ours"})
			for i := range n {
				body := []byte(strconv.Itoa(i))
				e.Must(theirs.Send(amqp.NewMessage(body)))
				e.Must(ours.Send(e.Ctx, superstream.Message{Key: keyOf(i), HasKey: true, Body: body}))
			}

			var got collected
			c, err := env.NewSuperStreamConsumer("ours", got.handle, stream.NewSuperStreamConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
			e.Must(err)
			defer c.Close()
			want := map[int]string{}
			for _, d := range awaitStored(e, "theirs", n).All() {
				want[streamtest.Number(d)] = "ours" + d.Partition[len("theirs"):]
			}
			got.Await(t, n)
			for _, d := range got.All() {
				if i := streamtest.Number(d); d.Partition != want[i] {
					t.Fatalf("key %q is in %s, want %q", keyOf(i), d.Partition, want[i])
				}
			}
		})
	}
}

func TestPropertiesAndCodecsBothWaysWithTheOfficialClient(t *testing.T) {
	none := stream.Compression{}.None()
	at := time.UnixMilli(1_800_000_000_123).UTC()
	headers := map[string]any{"text": "é", "long": int64(-1 << 40), "int": int32(7), "flag": true, "bytes": []byte{0, 1}, "double": 1.5}
	theirs := amqp.MessageProperties{MessageID: "id", CorrelationID: uint64(9), Subject: "s", ReplyTo: "r", ContentType: "text/plain", CreationTime: at, GroupID: "g"}
	ours := superstream.Properties{MessageID: "id", CorrelationID: uint64(9), Subject: "s", ReplyTo: "r", ContentType: "text/plain", CreationTime: at, GroupID: "g", Headers: headers}
	for _, c := range []struct {
		size   int
		ours   producer.Compression
		theirs stream.Compression
	}{
		{1, producer.NoCompression, none}, {50, producer.NoCompression, none}, {50, producer.Gzip, none.Gzip()},
		{50, producer.Snappy, none.Snappy()}, {50, producer.LZ4, none.Lz4()}, {50, producer.Zstd, none.Zstd()},
	} {
		t.Run(fmt.Sprint(c.size, " ", c.ours), func(t *testing.T) {
			const n = 300
			e := streamtest.Shared(t)
			env := official(e)
			e.Declare("theirs", 0)
			e.Declare("ours", 0)
			options := stream.NewProducerOptions()
			if c.size > 1 {
				options.SetSubEntrySize(c.size).SetCompression(c.theirs)
			}
			from, err := env.NewProducer("theirs", options)
			e.Must(err)
			p := e.Producer(producer.Config{Stream: "ours", SubEntrySize: c.size / 50 * 50, Compression: c.ours})
			for i := range n {
				msg := streamtest.Numbered(i)
				m := amqp.NewMessage(msg.Body)
				m.Properties, m.ApplicationProperties, msg.Properties = &theirs, headers, &ours
				e.Must(from.Send(m))
				e.Must(p.Send(e.Ctx, msg))
			}

			stored := awaitStored(e, "theirs", n)
			stored.Exactly(t, 0, n)
			if got, err := stored.All()[n-1].Properties(); err != nil || !reflect.DeepEqual(*got, ours) {
				t.Errorf("Warren read %+v, with error %v", got, err)
			}

			var got collected
			_, err = env.NewConsumer("ours", got.handle, stream.NewConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
			e.Must(err)
			got.Await(t, n)
			got.Exactly(t, 0, n)
			last, _ := got.messages.Load(n - 1)
			m := last.(*amqp.Message)
			m.Properties.CreationTime = m.Properties.CreationTime.UTC()
			if !reflect.DeepEqual(*m.Properties, theirs) || !reflect.DeepEqual(m.ApplicationProperties, headers) {
				t.Errorf("the official client read %+v and %v", m.Properties, m.ApplicationProperties)
			}
		})
	}
}

func TestAGroupIsSharedWithTheOfficialClient(t *testing.T) {
	e := streamtest.Shared(t)
	env := official(e)
	e.Declare("s", 2)
	var ours streamtest.Log
	var theirs collected
	r := e.Start(consumer.Config{Stream: "s", Group: "g"}, ours.Handle)
	e.Fill("s", 0, 200)
	ours.Await(t, 200)

	c, err := env.NewSuperStreamConsumer("s", func(at stream.ConsumerContext, m *amqp.Message) {
		if err := at.Consumer.StoreOffset(); err != nil {
			t.Error(err)
		}
		theirs.handle(at, m)
	}, stream.NewSuperStreamConsumerOptions().SetConsumerName("g").SetSingleActiveConsumer(stream.NewSingleActiveConsumer(func(partition string, _ bool) stream.OffsetSpecification {
		offset, _ := env.QueryOffset("g", partition)
		return stream.OffsetSpecification{}.Offset(offset + 1)
	})))
	e.Must(err)
	r.AwaitOwned(1)
	e.Fill("s", 200, 400)
	testutil.Eventually(t, "both to handle their share", func() bool { return ours.Len()+theirs.Len() >= 400 && e.Lag("s", "g")[1].Lag == 0 })
	e.Must(c.Close())
	r.AwaitOwned(2)
	e.Fill("s", 400, 600)
	ours.Await(t, 600-theirs.Len())
	r.Stop()
	if theirs.Len() == 0 || ours.Len()+theirs.Len() != 600 {
		t.Errorf("Warren handled %d, and the official client %d", ours.Len(), theirs.Len())
	}
}

func TestFilteringWhatTheOfficialClientSent(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	p, err := official(e).NewProducer("s", stream.NewProducerOptions().SetFilter(stream.NewProducerFilter(func(m message.StreamMessage) string {
		return m.GetMessageProperties().Subject
	})))
	e.Must(err)
	confirms := p.NotifyPublishConfirmation()
	for run := range 100 {
		var batch []message.StreamMessage
		for n := run * 200; n < (run+1)*200; n++ {
			m := amqp.NewMessage(streamtest.Numbered(n).Body)
			m.Properties = &amqp.MessageProperties{Subject: strconv.Itoa(run)}
			batch = append(batch, m)
		}
		e.Must(p.BatchSend(batch))
		for confirmed := 0; confirmed < len(batch); {
			confirmed += len(<-confirms)
		}
	}
	cfg := consumer.Config{Stream: "s", Filter: []string{"42"}, StopAtEnd: true}
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, new(streamtest.Log).Handle), superstream.ErrConfig, "FilterValueOf")
	cfg.FilterValueOf = func(d *superstream.Delivery) string {
		properties, _ := d.Properties()
		return properties.Subject
	}
	all, some := e.Proxied(superstream.Config{}), e.Proxied(superstream.Config{})
	all.Stored("s").Exactly(t, 0, 20_000)
	some.Read(cfg).Exactly(t, 42*200, 43*200)
	full, filtered := all.Proxy.Bytes(brokertest.ToClient), some.Proxy.Bytes(brokertest.ToClient)
	t.Logf("received %d bytes with the filter, and %d without", filtered, full)
	if filtered*10 > full {
		t.Error("that is not a tenth")
	}
}
