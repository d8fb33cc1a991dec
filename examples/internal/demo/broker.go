package demo

import (
	"context"
	"log"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/fakecluster"
)

// Broker is a throwaway broker.
type Broker struct {
	// AMQPURL is empty for a fake one, which has only streams.
	URL, AMQPURL string
	Close        func()
}

// StartBroker starts RabbitMQ, or a fake cluster if that cannot be done.
func StartBroker(ctx context.Context) (Broker, error) {
	log.Print("starting a throwaway broker; the first run may have to download it")
	broker, err := brokertest.Start(ctx, brokertest.Config{})
	if err == nil {
		return Broker{URL: broker.URL(), AMQPURL: broker.AMQPURL(), Close: func() { _ = broker.Close() }}, nil
	}
	if ctx.Err() != nil {
		return Broker{}, err
	}
	log.Print(err)
	log.Print("using a fake cluster in memory, which is a test double and not RabbitMQ. For a real broker, " +
		"set WARREN_URL to a running one, or install micromamba and run this again")
	fake, err := fakecluster.Start(fakecluster.Config{Listen: true})
	if err != nil {
		return Broker{}, err
	}
	return Broker{URL: fake.URLs()[0], Close: fake.Close}, nil
}
