package e2e

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/grow"
)

func TestOtherClientsReadExactlyWhatWasSentToAStreamThatGrew(t *testing.T) {
	const n = 2000
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	e.Fill("s", 0, n/2)
	amqp := queue.Connection{URL: e.Broker.AMQPURL()}
	_, err := grow.Partitions(e.Ctx, e.Cluster, amqp, topology.Spec{Name: "s", Partitions: 5})
	e.Must(err)
	e.Fill("s", n/2, n)

	var theirs collected
	c, err := official(e).NewSuperStreamConsumer("s", theirs.handle, stream.NewSuperStreamConsumerOptions().SetOffset(stream.OffsetSpecification{}.First()))
	e.Must(err)
	defer c.Close()
	theirs.Await(t, n)
	if theirs.Len() != n {
		t.Errorf("the official client got %d messages", theirs.Len())
	}

	// The first message of an added partition has the annotation, which the broker must convert.
	first := e.Stored("s-4").All()[0]
	link, err := amqp091.Dial(amqp.URL)
	e.Must(err)
	defer link.Close()
	channel, err := link.Channel()
	e.Must(err)
	e.Must(channel.Qos(1, 0, false))
	deliveries, err := channel.Consume("s-4", "", false, false, false, false, amqp091.Table{"x-stream-offset": "first"})
	e.Must(err)
	if d := <-deliveries; string(d.Body) != string(first.Body) {
		t.Errorf("AMQP 0-9-1 gives %q, and not %q", d.Body, first.Body)
	}
}
