package queue

import "context"

// These are the names that the stream packages use for the same roles.
type (
	// Producer is another name for [Publisher].
	Producer = Publisher
	// ProducerConfig is another name for [PublisherConfig].
	ProducerConfig = PublisherConfig
	// Consumer is another name for [Reader].
	Consumer = Reader
	// ConsumerConfig is another name for [ReaderConfig].
	ConsumerConfig = ReaderConfig
)

// NewProducer is another name for [NewPublisher].
func NewProducer(ctx context.Context, cfg ProducerConfig) (*Producer, error) {
	return NewPublisher(ctx, cfg)
}

// NewConsumer is another name for [NewReader].
func NewConsumer(cfg ConsumerConfig) (*Consumer, error) { return NewReader(cfg) }
