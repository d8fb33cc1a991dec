package queue_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
)

const good, bad = `{"user":{"age":1}}`, `{"user":{"age":300}}`

// badMessageRig has a bad message between two good ones in the queue q.
func badMessageRig(t *testing.T, args amqp.Table) (*rig, queue.Handler) {
	r := shared(t)
	r.Queue("q", args)
	r.Put("q", good, bad, good)
	schema, err := codec.ParseSchema("user row<age tinyint>")
	r.Must(err)
	return r, queue.Decode(codec.JSONRows(schema), func(context.Context, codec.Row, *queue.Delivery) error { return nil })
}

func TestBadMessageStopsAndStaysQueued(t *testing.T) {
	r, decode := badMessageRig(t, amqp.Table{"x-queue-type": "quorum"})
	j := r.read(from(queue.Source{Queue: "q"}), decode)
	testutil.Fails(t, j.Wait(), nil, `queue "q"`, `field "user.age"`, "20 redeliveries")
	if _, ok := errors.AsType[*codec.FieldError](j.Wait()); !ok {
		t.Error("the field's error is not in the chain")
	}
	j.expect(good, bad)
	r.WaitReady("q", 2)
	testutil.Equal(t, r.Drain("q"), bad, good)
}

func TestBadMessageIsDeadLettered(t *testing.T) {
	r, decode := badMessageRig(t, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	r.Queue("dead", nil)
	j := r.read(from(queue.Source{Queue: "q", OnBadMessage: queue.DeadLetter}), decode)
	j.expect(good, bad, good)
	j.stop()
	testutil.Equal(t, []any{string(r.Get("dead").Body), j.Stats(), r.Ready("q")}, bad, any(queue.ReaderStats{Handled: 2, DeadLettered: 1}), 0)
}

func TestBadMessageIsDroppedWithACount(t *testing.T) {
	r, decode := badMessageRig(t, nil)
	j := r.read(from(queue.Source{Queue: "q", OnBadMessage: queue.Skip}), decode)
	j.expect(good, bad, good)
	j.stop()
	testutil.Equal(t, []any{j.Stats(), r.Ready("q")}, any(queue.ReaderStats{Handled: 2, Dropped: 1}), 0)
}

func TestRequeuedMessageNeitherSpinsNorIsDropped(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			const delay, tries = 20 * time.Millisecond, 30 // Past a quorum queue's delivery limit.
			r, decode := badMessageRig(t, amqp.Table{"x-queue-type": kind})
			var times testutil.List[time.Time]
			cfg := from(queue.Source{Queue: "q", OnBadMessage: queue.Requeue, RequeueDelay: delay})
			cfg.Hooks.BadMessage = func(*queue.Delivery, queue.BadMessagePolicy, error) { times.Add(time.Now()) }
			j := r.read(cfg, decode)
			if at := times.Wait(t, tries+1); at[tries].Sub(at[0]) < tries*delay {
				t.Errorf("%d tries took only %v", tries, at[tries].Sub(at[0]))
			}
			j.stop()
			r.WaitReady("q", 1)
			testutil.Equal(t, r.Drain("q"), bad)
		})
	}
}

// amqp091-go drops the connection over such a message, so reconnecting would only
// use up its deliveries.
func TestHeadersThatCannotBeReadStopTheReader(t *testing.T) {
	deep := queue.Table{}
	for range 40 {
		deep = queue.Table{"k": deep}
	}
	for name, headers := range map[string]queue.Table{"deep": deep, "long": {"k": make([]any, 8193)}, "large": {"k": strings.Repeat("x", 20_000)}} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.Queue("q", nil)
			r.Publish("", "q", amqp.Publishing{Headers: headers})
			if name == "large" {
				r.conn.FrameMax = 8192
			} else {
				testutil.Fails(t, r.publisher(queue.PublisherConfig{}).Send(t.Context(), queue.Message{Properties: queue.Properties{Headers: headers}}), nil, "bad message")
			}
			testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), nil).Wait(), nil, `"q"`, "cannot be read", "stays")
			r.WaitReady("q", 1)
		})
	}
}
