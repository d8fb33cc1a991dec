package rig

import (
	"context"
	"errors"
	"sync"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

// orderlyMember is a member of the official client that hands over cleanly. With its
// automatic commits it would not: it goes on with what it has buffered, and stores nothing
// when it steps down.
type orderlyMember struct {
	peer
	group string

	mu   sync.Mutex
	next map[string]int64 // in each partition that it has
	err  error
}

// JoinOrderly is such a member until ctx ends.
func JoinOrderly(ctx context.Context, j Job, group string, handle func(partition string, body []byte)) error {
	p, err := connectPeer(j)
	if err != nil {
		return err
	}
	defer p.env.Close()
	m := &orderlyMember{peer: p, group: group, next: map[string]int64{}}
	options := stream.NewSuperStreamConsumerOptions().SetConsumerName(group).SetManualCommit().SetSingleActiveConsumer(stream.NewSingleActiveConsumer(m.update))
	consumer, err := p.env.NewSuperStreamConsumer(j.Name, func(c stream.ConsumerContext, message *amqp.Message) {
		m.mu.Lock()
		defer m.mu.Unlock()
		partition, offset := c.Consumer.GetStreamName(), c.Consumer.GetOffset()
		if next, has := m.next[partition]; has && offset >= next && ctx.Err() == nil {
			handle(partition, message.GetData())
			m.next[partition], m.err = offset+1, errors.Join(m.err, p.env.StoreOffset(group, partition, offset))
		}
	}, options)
	if err != nil {
		return err
	}
	<-ctx.Done()
	m.mu.Lock()
	for partition := range m.next {
		m.stored(partition)
	}
	err = m.err
	m.mu.Unlock()
	return errors.Join(err, consumer.Close())
}

func (m *orderlyMember) update(partition string, active bool) stream.OffsetSpecification {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := m.stored(partition) + 1
	if delete(m.next, partition); active {
		m.next[partition] = next
	}
	return stream.OffsetSpecification{}.Offset(next)
}

// stored gives the group's offset. The answer also shows that the member's own stores have arrived.
func (m *orderlyMember) stored(partition string) int64 {
	offset, err := m.env.QueryOffset(m.group, partition)
	if errors.Is(err, stream.OffsetNotFoundError) {
		return -1
	}
	m.err = errors.Join(m.err, err)
	return offset
}
