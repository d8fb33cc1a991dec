package queue_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
)

func TestAMessageThatKeepsStoppingItsReaderIsSetAside(t *testing.T) {
	for name, c := range map[string]struct {
		args       amqp.Table
		deliveries int
		failure    error
	}{
		"the default limit": {amqp.Table{"x-queue-type": "quorum"}, 21, queue.BadMessage(errBoom)},
		"a limit of its own": {amqp.Table{
			"x-queue-type": "quorum", "x-delivery-limit": 3, "x-max-length": 9, "x-overflow": "reject-publish", "x-single-active-consumer": true,
		}, 4, errBoom},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.Queue("q", c.args)
			r.Publish("", "q", amqp.Publishing{Body: []byte("bad"), MessageId: "7", Expiration: "600000"})
			for range c.deliveries {
				r.WaitReady("q", 1)
				testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), func(context.Context, *queue.Delivery) error { return c.failure }).Wait(), errBoom)
			}
			r.Put("q", "next")
			r.read(from(queue.Source{Queue: "q"}), nil).expect("next")
			if _, exists := r.Inspect("q.set-aside"); !exists {
				t.Fatal("the message is gone")
			}
			kept := r.Get("q.set-aside")
			testutil.Equal(t, []any{string(kept.Body), kept.MessageId, kept.Expiration, kept.Headers["x-failed-routing-key"], r.Ready("q.set-aside")}, "bad", "7", "", "q", 0)
		})
	}
}

func TestPrefetchedMessagesAreSetAsideToo(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	r.Put("q", amqptest.Numbers(20)...)
	for range 2 {
		r.WaitReady("q", 20)
		j := r.read(from(queue.Source{Queue: "q"}), func(context.Context, *queue.Delivery) error {
			r.WaitReady("q", 0)
			return errBoom
		})
		testutil.Fails(t, j.Wait(), errBoom)
	}
	testutil.Equal(t, r.Drain("q.set-aside"), amqptest.Numbers(20)...)
}

func TestAMessageThatCannotBeSetAsideIsHeld(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	r.Queue("q.set-aside", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	r.Put("q", "bad")
	var retries testutil.List[error]
	r.conn.Hooks.Retrying = retries.Add
	fail := func(context.Context, *queue.Delivery) error { return errBoom }
	testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), fail).Wait(), errBoom)
	j := r.read(from(queue.Source{Queue: "q"}), fail)
	testutil.Fails(t, retries.Wait(t, 2)[1], queue.ErrNacked, "last delivery")
	r.Delete("q.set-aside")
	testutil.Fails(t, j.Wait(), errBoom)
	testutil.Equal(t, r.Drain("q.set-aside"), "bad")
}

// From RabbitMQ 4.3, a quorum queue keeps a lost node's consumer and its messages. Another
// consumer stands in for that one.
func TestNoMessageOvertakesThoseThatALostConsumerHolds(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum"})
	proxy := r.proxied()
	var retries testutil.List[error]
	r.conn.Hooks.Retrying, r.conn.RecoveryInterval = retries.Add, 10*time.Millisecond
	j := r.read(from(queue.Source{Queue: "q"}), nil)
	r.Put("q", "first")
	j.expect("first")
	r.WaitConsumers("q", 1)
	proxy.Refuse(true)
	proxy.Cut()
	r.WaitConsumers("q", 0)
	r.Drain("q") // Its acknowledgement may have been cut off.

	lost := r.Channel()
	r.Must(lost.Qos(5, 0, false))
	_, err := lost.Consume("q", "", false, false, false, false, nil)
	r.Must(err)
	r.Put("q", amqptest.Numbers(10)...)
	proxy.Refuse(false)
	testutil.Eventually(t, "the reader to be back", func() bool {
		all := retries.All()
		return len(j.seen.All()) > 1 || len(all) > 0 && strings.Contains(errors.Join(all...).Error(), "former consumer")
	})
	r.Must(lost.Close())
	j.expect(append([]string{"first"}, amqptest.Numbers(10)...)...)
}
