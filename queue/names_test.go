package queue_test

import (
	"context"
	"errors"
	"testing"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/queue"
)

func TestBadMessageMarksAnErrorAndPassesNil(t *testing.T) {
	cause := errors.New("no such customer")
	err := queue.BadMessage(cause)
	if _, bad := errors.AsType[*queue.BadMessageError](err); !bad || !errors.Is(err, cause) {
		t.Errorf("it gave %#v", err)
	}
	if err := queue.BadMessage(nil); err != nil {
		t.Errorf("nil became %v", err)
	}
}

func TestTheNamesOfStreamsWorkOnQueuesBesideTheirOwn(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{Queues: []queue.Queue{{Name: "q"}}})
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q"})
	ctx, typed := t.Context(), queue.NewTyped(p, codec.String())
	r.Must(errors.Join(
		p.Send(ctx, body("bad")), p.Publish(ctx, body("b")), p.SendAsync(ctx, body("c"), nil), p.PublishAsync(ctx, body("d"), nil),
		typed.Send(ctx, queue.Message{}, "e"), typed.Publish(ctx, queue.Message{}, "f"),
		typed.SendAsync(ctx, queue.Message{}, "g", nil), typed.PublishAsync(ctx, queue.Message{}, "h", nil),
		p.Flush(ctx),
	))
	j := r.read(from(queue.Source{Queue: "q", OnBadMessage: queue.Skip}), func(_ context.Context, d *queue.Delivery) error {
		if string(d.Body) == "bad" {
			return queue.BadMessage(errors.New("it says so"))
		}
		return nil
	})
	j.expect("bad", "b", "c", "d", "e", "f", "g", "h")
	j.stop()
	if dropped := j.Stats().Dropped; dropped != 1 {
		t.Errorf("%d were skipped, want 1", dropped)
	}
}

func TestProducersAndConsumersArePublishersAndReaders(t *testing.T) {
	if _, err := queue.NewConsumer(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q"}}}); err != nil {
		t.Error(err)
	}
	if _, err := queue.NewConsumer(queue.ConsumerConfig{}); !errors.Is(err, queue.ErrConfig) {
		t.Errorf("a consumer without a source gave %v", err)
	}
	if _, err := queue.NewProducer(t.Context(), queue.ProducerConfig{Confirm: "never"}); !errors.Is(err, queue.ErrConfig) {
		t.Errorf("a producer with an unknown confirm mode gave %v", err)
	}
}
