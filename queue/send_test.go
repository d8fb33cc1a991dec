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

func TestEveryWayToSendKeepsOrderAndABadMessageIsSkipped(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{Queues: []queue.Queue{{Name: "q"}}})
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q"})
	ctx, typed := t.Context(), queue.NewTyped(p, codec.String())
	r.Must(errors.Join(
		p.Send(ctx, body("bad")), p.Send(ctx, body("b")), p.SendAsync(ctx, body("c"), nil),
		typed.Send(ctx, queue.Message{}, "d"), typed.SendAsync(ctx, queue.Message{}, "e", nil),
		p.Flush(ctx),
	))
	j := r.read(from(queue.Source{Queue: "q", OnBadMessage: queue.Skip}), func(_ context.Context, d *queue.Delivery) error {
		if string(d.Body) == "bad" {
			return queue.BadMessage(errors.New("it says so"))
		}
		return nil
	})
	j.expect("bad", "b", "c", "d", "e")
	j.stop()
	if dropped := j.Stats().Dropped; dropped != 1 {
		t.Errorf("%d were skipped, want 1", dropped)
	}
}
