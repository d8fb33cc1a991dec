package queue_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
)

// object is a queue or an exchange as the management API shows it.
type object struct {
	Type       string         `json:"type"`
	Durable    bool           `json:"durable"`
	AutoDelete bool           `json:"auto_delete"`
	Internal   bool           `json:"internal"`
	Arguments  map[string]any `json:"arguments"`
}

func TestDeclaredObjects(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{
		Queues: []queue.Queue{
			{Name: "plain"}, {Name: "quorum", Type: queue.Quorum},
			{Name: "odd", Transient: true, AutoDelete: true, Arguments: queue.Table{"x-max-length-bytes": 1 << 40}},
		},
		Exchanges: []queue.Exchange{
			{Name: "plain"},
			{Name: "odd", Type: queue.Fanout, Transient: true, AutoDelete: true, Internal: true, Arguments: queue.Table{"a": "b"}},
		},
	})
	for path, want := range map[string]object{
		"queues/{vhost}/plain":    {Type: "classic", Durable: true, Arguments: map[string]any{"x-queue-type": "classic"}},
		"queues/{vhost}/quorum":   {Type: "quorum", Durable: true, Arguments: map[string]any{"x-queue-type": "quorum"}},
		"queues/{vhost}/odd":      {Type: "classic", AutoDelete: true, Arguments: map[string]any{"x-queue-type": "classic", "x-max-length-bytes": float64(1 << 40)}},
		"exchanges/{vhost}/plain": {Type: "topic", Durable: true, Arguments: map[string]any{}},
		"exchanges/{vhost}/odd":   {Type: "fanout", AutoDelete: true, Internal: true, Arguments: map[string]any{"a": "b"}},
	} {
		var got object
		r.API("GET", path, nil, &got)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v, want %+v", path, got, want)
		}
	}
}

func TestDeclareModes(t *testing.T) {
	r := shared(t)
	topology := queue.Topology{Mode: queue.DeclarePassive, Queues: []queue.Queue{{Name: "q", MaxLength: 5}}, Exchanges: []queue.Exchange{{Name: "x"}}}
	testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), nil).Wait(), queue.ErrNotFound, `queue "q"`)
	testutil.Fails(t, queue.Declare(t.Context(), r.conn, topology), queue.ErrNotFound, `exchange "x"`)

	topology.Mode = queue.DeclareMissing
	r.Must(queue.Declare(t.Context(), r.conn, topology))
	topology.Queues[0].MaxLength = 6
	r.Must(queue.Declare(t.Context(), r.conn, topology))

	p := r.proxied()
	topology.Mode = queue.DeclareAll
	err := r.read(from(queue.Source{Queue: "q", Declare: topology}), nil).Wait()
	testutil.Fails(t, err, queue.ErrConflict, `queue "q"`, "x-max-length")
	if p.Accepted() != 1 || queue.Retryable(err) {
		t.Errorf("the conflict was tried %d times", p.Accepted())
	}
	topology.Exchanges[0].Type = queue.Direct
	testutil.Fails(t, queue.Declare(t.Context(), r.conn, topology), queue.ErrConflict, `exchange "x"`, "'type'")

	user, err := r.broker.AddUser(t.Context(), brokertest.Permissions{Read: ".*"})
	r.Must(err)
	r.conn.URL = user.AMQPURL
	testutil.Fails(t, queue.Declare(t.Context(), r.conn, topology), queue.ErrAccessRefused)
	topology.Mode = queue.DeclarePassive
	r.Put("q", "a")
	r.read(from(queue.Source{Queue: "q", Declare: topology}), nil).expect("a")
}

func TestInspectAndDelete(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a", "b")
	if info, err := queue.Inspect(t.Context(), r.conn, "q"); err != nil || info != (queue.Info{Ready: 2}) {
		t.Errorf("got %+v, %v", info, err)
	}
	r.Must(queue.Delete(t.Context(), r.conn, "q"))
	_, err := queue.Inspect(t.Context(), r.conn, "q")
	testutil.Fails(t, err, queue.ErrNotFound)
}

func TestExpiryAndDeadLettering(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{
		Queues: []queue.Queue{
			{Name: "q", MessageTTL: time.Millisecond, DeadLetterExchange: "amq.direct", DeadLetterRoutingKey: "late"},
			{Name: "dead"}, {Name: "unused", Expires: 50 * time.Millisecond},
		},
		Bindings: []queue.Binding{{Exchange: "amq.direct", Queue: "dead", Keys: []string{"late"}}},
	})
	r.Put("q", "a")
	if d := r.Get("dead"); d.RoutingKey != "late" || d.Headers["x-first-death-reason"] != "expired" {
		t.Errorf("got %+v", d)
	}
	testutil.Eventually(t, "the queue to expire", func() bool { return r.API("GET", "queues/{vhost}/unused", nil, nil) == 404 })
}

func TestLimitsAndOverflow(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{Queues: []queue.Queue{
		{Name: "head", MaxLength: 1, Overflow: queue.DropHead}, {Name: "bytes", MaxBytes: 3},
		{Name: "reject", MaxLength: 1, Overflow: queue.RejectPublish},
		{Name: "dlx", MaxLength: 1, Overflow: queue.RejectPublishDLX, DeadLetterRoutingKey: "dead"}, {Name: "dead"},
	}})
	p := r.publisher(queue.PublisherConfig{})
	for name, refuses := range map[string]bool{"head": false, "bytes": false, "reject": true, "dlx": true} {
		r.Put(name, "aa")
		if err := p.Send(t.Context(), queue.Message{RoutingKey: name, Body: []byte("bb")}); refuses {
			testutil.Fails(t, err, queue.ErrNacked)
			testutil.Equal(t, r.Drain(name), "aa")
		} else {
			r.Must(err)
			testutil.Equal(t, r.Drain(name), "bb")
		}
	}
	testutil.Equal(t, r.Get("dead").Body, 'b', 'b')
}

func TestMaxPriority(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{Queues: []queue.Queue{{Name: "q", MaxPriority: 5}}})
	r.Put("q", "low")
	r.Must(r.publisher(queue.PublisherConfig{RoutingKey: "q", Priority: 5}).Send(t.Context(), body("high")))
	testutil.Equal(t, r.Drain("q"), "high", "low")
}

func TestDeliveryLimit(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{Queues: []queue.Queue{
		{Name: "q", Type: queue.Quorum, DeliveryLimit: 2, DeadLetterRoutingKey: "dead"}, {Name: "dead"},
	}})
	r.Put("q", "a")
	j := r.read(queue.ReaderConfig{Sources: []queue.Source{{Queue: "q"}}, Ack: queue.AckManual}, func(_ context.Context, d *queue.Delivery) error {
		d.Reject(true)
		return nil
	})
	r.WaitReady("dead", 1)
	j.expect("a", "a", "a")
}

func TestSingleActiveConsumer(t *testing.T) {
	r := shared(t)
	cfg := from(queue.Source{Queue: "q", Declare: queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{SingleActiveConsumer: true}}}})
	first := r.read(cfg, nil)
	r.WaitConsumers("q", 1)
	second := r.read(cfg, nil)
	r.WaitConsumers("q", 2)
	r.Put("q", "a", "b")
	first.expect("a", "b")
	first.stop()
	r.Put("q", "c")
	second.expect("c")
}

func TestExchangesAndBindings(t *testing.T) {
	r := shared(t)
	r.declare(queue.Topology{
		Queues: []queue.Queue{{Name: "topic"}, {Name: "direct"}, {Name: "headers"}, {Name: "rest"}},
		Exchanges: []queue.Exchange{
			{Name: "topic", AlternateExchange: "fanout"}, {Name: "direct", Type: queue.Direct},
			{Name: "headers", Type: queue.Headers}, {Name: "fanout", Type: queue.Fanout},
		},
		Bindings: []queue.Binding{
			{Exchange: "topic", Queue: "topic", Keys: []string{"eu.*", "us.*"}}, {Exchange: "direct", Queue: "direct", Keys: []string{"eu.*"}},
			{Exchange: "headers", Queue: "headers", Arguments: queue.Table{"key": "us.b"}}, {Exchange: "fanout", Queue: "rest"},
		},
	})
	for _, key := range []string{"eu.a", "us.b", "eu.*", "asia.c"} {
		for _, exchange := range []string{"topic", "direct", "headers"} {
			r.Publish(exchange, key, amqp.Publishing{Body: []byte(key), Headers: amqp.Table{"key": key}})
		}
	}
	testutil.Equal(t, r.Drain("topic"), "eu.a", "us.b", "eu.*")
	testutil.Equal(t, r.Drain("direct"), "eu.*")
	testutil.Equal(t, r.Drain("headers"), "us.b")
	testutil.Equal(t, r.Drain("rest"), "asia.c")
}

func TestExclusiveAndServerNamedQueuesReturnAfterReconnect(t *testing.T) {
	r := shared(t)
	p := r.proxied()
	declare := queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Exclusive: true}}, Bindings: []queue.Binding{{Exchange: "amq.fanout"}}}
	var names testutil.List[string]
	cfg := from(queue.Source{Declare: declare}, queue.Source{Queue: "mine", Declare: declare})
	cfg.Hooks.Subscribed = names.Add
	j := r.read(cfg, nil)
	before := names.Wait(t, 2)[0]
	if _, visible := r.Inspect("mine"); visible {
		t.Error("another connection can use the exclusive queue")
	}
	p.Cut()
	names.Wait(t, 4)
	r.Publish("amq.fanout", "", amqp.Publishing{Body: []byte("a")})
	j.expect("a", "a")
	if seen := j.seen.All(); seen[0].Queue == seen[1].Queue || seen[0].Queue == before || seen[1].Queue == before {
		t.Errorf("the queues are %s and %s, and one was %s", seen[0].Queue, seen[1].Queue, before)
	}
}
