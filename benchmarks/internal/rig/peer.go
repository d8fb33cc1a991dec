package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/ha"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/message"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"
)

// peer is the official client, tuned. It runs only in workers, whose exit ends
// its goroutines.
type peer struct {
	env *stream.Environment
	job Job
}

func connectPeer(j Job) (peer, error) {
	log.SetOutput(io.Discard) // its logger is the process's
	config, err := j.tlsConfig()
	if err != nil {
		return peer{}, err
	}
	// With its default 8 KiB socket buffers it consumes 200 times slower. The
	// heartbeat is Warren's default, so that both notice silence alike.
	options := stream.NewEnvironmentOptions().SetUris(j.URLs).SetReadBuffer(4 << 20).SetWriteBuffer(4 << 20).
		SetRequestedHeartbeat(5 * time.Second)
	if config != nil {
		seed, err := url.Parse(j.URLs[0])
		if err != nil {
			return peer{}, errors.New("--url is not a URL")
		}
		config.ServerName = seed.Hostname() // the peer does not fill it in
		options.SetTLSConfig(config)
	}
	env, err := stream.NewEnvironment(options)
	return peer{env, j}, err
}

// Close leaves the connections to the worker's exit: closing can hang after a
// fault.
func (peer) Close() {}

// peerMessage keeps the key beside the message, which spares the peer a
// property to encode.
type peerMessage struct {
	*amqp.AMQP10
	key  string
	done func(partition string, err error)
}

type peerSender struct {
	producer interface {
		Send(message.StreamMessage) error
	}
	recovering bool
	sent       atomic.Int64
	settled    atomic.Int64
	failure    atomic.Pointer[error]

	mu     sync.Mutex
	resend []*peerMessage
}

// Producer ignores o.SubEntries: the peer has no sub-entries on super streams.
func (p peer) Producer(ctx context.Context, super string, o Sending) (Sender, error) {
	if !o.Recovering {
		return p.plainProducer(super)
	}
	// The supervisor lives as long as the worker, so that it can drain after ctx has ended.
	return supervise(context.WithoutCancel(ctx), livenessLimit, func() (Sender, error) {
		fresh, err := connectPeer(p.job)
		if err != nil {
			return nil, err
		}
		return fresh.reliableProducer(super)
	})
}

func byKey() *stream.SuperStreamProducerOptions {
	return stream.NewSuperStreamProducerOptions(stream.NewHashRoutingStrategy(func(m message.StreamMessage) string {
		return m.(*peerMessage).key
	}))
}

func (p peer) reliableProducer(super string) (_ *peerSender, err error) {
	s := &peerSender{recovering: true}
	s.producer, err = ha.NewReliableSuperStreamProducer(p.env, super, byKey(), func(all []*stream.PartitionPublishConfirm) {
		for _, c := range all {
			s.settle(*c)
		}
	})
	return s, err
}

func (p peer) plainProducer(super string) (*peerSender, error) {
	s := new(peerSender)
	producer, err := p.env.NewSuperStreamProducer(super, byKey())
	if err != nil {
		return nil, err
	}
	s.producer = producer
	confirms := producer.NotifyPublishConfirmation(1024)
	go func() {
		for c := range confirms {
			s.settle(c)
		}
	}()
	return s, nil
}

func (s *peerSender) settle(c stream.PartitionPublishConfirm) {
	var settled int64
	for _, status := range c.ConfirmationStatus {
		m := status.GetMessage().(*peerMessage)
		var err error
		if !status.IsConfirmed() {
			if s.recovering { // its reliable producer leaves resending to the caller
				s.mu.Lock()
				s.resend = append(s.resend, m)
				s.mu.Unlock()
				continue
			}
			failure := fmt.Errorf("not confirmed: %w", status.GetError())
			s.failure.CompareAndSwap(nil, &failure)
			err = failure
		}
		settled++
		if m.done != nil {
			m.done(c.Partition, err)
		}
	}
	s.settled.Add(settled)
}

func (s *peerSender) resendFailed() error {
	if !s.recovering {
		return nil
	}
	s.mu.Lock()
	failed := s.resend
	s.resend = nil
	s.mu.Unlock()
	for _, m := range failed {
		if err := s.producer.Send(m); err != nil {
			return err
		}
	}
	return nil
}

func (s *peerSender) Send(_ context.Context, key string, body []byte, done func(string, error)) error {
	if err := s.resendFailed(); err != nil {
		return err
	}
	s.sent.Add(1)
	return s.producer.Send(&peerMessage{amqp.NewMessage(body), key, done})
}

func (s *peerSender) Flush(ctx context.Context) error {
	for s.settled.Load() < s.sent.Load() {
		if err := errors.Join(ctx.Err(), s.resendFailed()); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (p peer) Consume(ctx context.Context, super string, o Reading, handle func(string, []byte)) error {
	handler := func(c stream.ConsumerContext, m *amqp.Message) { handle(c.Consumer.GetStreamName(), m.GetData()) }
	err := p.consume(ctx, super, o, handler)
	for o.Recovering && err != nil && Sleep(ctx, restartDelay) == nil { // as a supervisor would
		p, err = connectPeer(p.job)
		if err == nil {
			err = p.consume(ctx, super, o, handler)
		}
	}
	return err
}

func (p peer) consume(ctx context.Context, super string, o Reading, handler stream.MessagesHandler) error {
	first := stream.OffsetSpecification{}.First()
	options := stream.NewSuperStreamConsumerOptions().SetOffset(first)
	if o.Group != "" {
		options.SetConsumerName(o.Group).SetAutoCommit(stream.NewAutoCommitStrategy())
		options.SetSingleActiveConsumer(stream.NewSingleActiveConsumer(func(partition string, active bool) stream.OffsetSpecification {
			if active && o.Assigned != nil {
				o.Assigned(partition)
			}
			// An answer is due whatever happens, and only the start skips nothing.
			for range 5 {
				offset, err := p.env.QueryOffset(o.Group, partition)
				if err == nil {
					return stream.OffsetSpecification{}.Offset(offset + 1)
				} else if errors.Is(err, stream.OffsetNotFoundError) {
					break
				}
				time.Sleep(200 * time.Millisecond)
			}
			return first
		}))
	}
	if !o.Recovering {
		consumer, err := p.env.NewSuperStreamConsumer(super, handler, options)
		if err != nil {
			return err
		}
		<-ctx.Done()
		return consumer.Close()
	}
	consumer, err := ha.NewReliableSuperStreamConsumer(p.env, super, handler, options)
	if err != nil {
		return err
	}
	for Sleep(ctx, restartDelay) == nil {
		if status := consumer.GetStatus(); status == ha.StatusClosed || status == ha.StatusStreamDoesNotExist {
			go consumer.Close() // It can hang after a fault.
			return errors.New("the peer's consumer gave up")
		}
	}
	return consumer.Close()
}
