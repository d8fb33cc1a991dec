package e2e

import (
	"strconv"
	"testing"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
)

func TestTheOfficialClientPublishesAndSharesAGroupOnTheFake(t *testing.T) {
	fake := fakecluster.New(t, fakecluster.Config{Nodes: 3, Listen: true})
	e := streamtest.OnFake(t, fake)
	env, err := stream.NewEnvironment(stream.NewEnvironmentOptions().SetUri(fake.URLs()[0]))
	e.Must(err)
	defer env.Close()
	e.Must(env.DeclareSuperStream("s", stream.NewPartitionsOptions(2)))

	var ours streamtest.Log
	var theirs collected
	r := e.Start(consumer.Config{Stream: "s", Group: "g"}, ours.Handle)
	r.AwaitOwned(2)
	c, err := env.NewSuperStreamConsumer("s", func(at stream.ConsumerContext, m *amqp.Message) {
		if err := at.Consumer.StoreOffset(); err != nil {
			t.Error(err)
		}
		theirs.handle(at, m)
	}, stream.NewSuperStreamConsumerOptions().SetConsumerName("g").SetSingleActiveConsumer(stream.NewSingleActiveConsumer(func(string, bool) stream.OffsetSpecification {
		return stream.OffsetSpecification{}.First()
	})))
	e.Must(err)
	r.AwaitOwned(1)

	p, err := env.NewSuperStreamProducer("s", stream.NewSuperStreamProducerOptions(stream.NewHashRoutingStrategy(func(m message.StreamMessage) string {
		return string(m.GetData()[0])
	})))
	e.Must(err)
	defer p.Close()
	for n := range 400 {
		e.Must(p.Send(amqp.NewMessage([]byte(strconv.Itoa(n)))))
	}
	testutil.Eventually(t, "both to handle their share", func() bool { return ours.Len()+theirs.Len() >= 400 && e.Lag("s", "g")[1].Lag == 0 })
	e.Must(c.Close())
	r.AwaitOwned(2)
	r.Stop()
	if ours.Len() == 0 || theirs.Len() == 0 || ours.Len()+theirs.Len() != 400 {
		t.Errorf("Warren handled %d, and the official client %d", ours.Len(), theirs.Len())
	}
}
