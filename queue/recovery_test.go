package queue_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
)

func TestARestartLoopCostsOnlyTheMessageAtFault(t *testing.T) {
	for _, bad := range []string{"0", "40"} {
		t.Run(bad, func(t *testing.T) {
			r := shared(t)
			r.Queue("q", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 4})
			r.Put("q", amqptest.Numbers(300)...)
			var handled testutil.List[string]
			cfg := from(queue.Source{Queue: "q", Prefetch: 100})
			cfg.IdleTimeout = 500 * time.Millisecond
			for err := errBoom; errors.Is(err, errBoom); r.WaitConsumers("q", 0) {
				err = r.read(cfg, func(_ context.Context, d *queue.Delivery) error {
					if d.MessageID == bad {
						return errBoom
					}
					handled.Add(d.MessageID)
					return nil
				}).Wait()
			}
			testutil.Equal(t, []int{len(slices.Compact(slices.Sorted(slices.Values(handled.All()))))}, 299)
		})
	}
}

func TestOneRestartKeepsAQuorumQueuesOrder(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	r.Put("q", amqptest.Numbers(50)...)
	cfg := from(queue.Source{Queue: "q", ConsumerTag: "mine"})
	for range 2 {
		testutil.Fails(t, r.read(cfg, func(context.Context, *queue.Delivery) error { return errBoom }).Wait(), errBoom)
		r.WaitReady("q", 50)
	}
	r.read(cfg, nil).expect(amqptest.Numbers(50)...)
}

func TestARequeuedMessageThatCameBackOftenHoldsUpNoOther(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum"})
	r.Put("q", "bad")
	refuse := func(_ context.Context, d *queue.Delivery) error {
		if d.MessageID == "bad" {
			return &queue.BadMessageError{Err: errBoom}
		}
		return nil
	}
	for range 3 {
		testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), refuse).Wait(), errBoom)
		r.WaitReady("q", 1)
	}
	r.Put("q", "a", "b")
	r.read(from(queue.Source{Queue: "q", OnBadMessage: queue.Requeue, RequeueDelay: time.Hour}), refuse).expect("bad", "a", "b")
}

func TestAPanicEndsTheRunAndKeepsTheMessage(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a")
	testutil.Fails(t, r.read(from(queue.Source{Queue: "q"}), func(context.Context, *queue.Delivery) error { panic(errBoom) }).Wait(), errBoom, "panic", `queue "q"`)
	r.WaitReady("q", 1)
	testutil.Fails(t, r.read(checkpointing(1, func(context.Context) error { panic(errBoom) }), nil).Wait(), errBoom, "checkpoint: panic")
	r.WaitReady("q", 1)
}

func TestAStreamIsReadOnFromWhereItWasLost(t *testing.T) {
	for name, args := range map[string]queue.Table{"from its end": nil, "from its start": {"x-stream-offset": "first"}} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.Queue("q", amqp.Table{"x-queue-type": "stream"})
			proxy, all := r.proxied(), amqptest.Numbers(30)
			var subscribed testutil.List[string]
			cfg := from(queue.Source{Queue: "q", Arguments: args})
			cfg.Ack, cfg.Hooks.Subscribed = queue.AckOnDelivery, subscribed.Add
			j := r.read(cfg, nil)
			subscribed.Wait(t, 1)
			r.Put("q", all[:10]...)
			j.expect(all[:10]...)
			proxy.Refuse(true)
			proxy.Cut()
			r.Put("q", all[10:20]...)
			proxy.Refuse(false)
			subscribed.Wait(t, 2)
			r.Put("q", all[20:]...)
			j.expect(all...)
		})
	}
}

func TestARefusedLoginIsNotFinalForWhatHasWorked(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	user, err := r.broker.AddUser(t.Context(), brokertest.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	r.Must(err)
	proxy, _ := r.Proxy()
	var refusals testutil.List[error]
	r.conn = queue.Connection{URL: proxy.URL(user.AMQPURL), Hooks: queue.ConnectionHooks{Retrying: func(err error) {
		if errors.Is(err, queue.ErrAccessRefused) {
			refusals.Add(err)
		}
	}}}
	j, p := r.started(queue.Source{Queue: "q"}), r.publisher(queue.PublisherConfig{RoutingKey: "q"})
	r.Permit(user.Name)
	proxy.Cut()
	refusals.Wait(t, 6)
	r.Permit(user.Name, ".*", ".*", ".*")
	r.Must(p.Send(t.Context(), body("a")))
	j.expect("a")
}

func TestTheHeartbeatIsTenSeconds(t *testing.T) {
	r := shared(t)
	r.conn.Name = "beating"
	r.publisher(queue.PublisherConfig{})
	type connection struct {
		Name    string `json:"user_provided_name"`
		Timeout int    `json:"timeout"`
	}
	var all []connection
	testutil.Eventually(t, "the broker to list the heartbeat", func() bool {
		r.API("GET", "vhosts/{vhost}/connections", nil, &all)
		return len(all) > 0 && all[0].Timeout > 0
	})
	testutil.Equal(t, all, connection{"beating", 10})
}

// From RabbitMQ 4.2.6, checking that a queue exists needs a permission that
// reading and writing do not.
func TestAnAccountThatMayNotCheckItsQueue(t *testing.T) {
	r := shared(t)
	r.Queue("q", amqp.Table{"x-queue-type": "quorum"})
	user, err := r.broker.AddUser(t.Context(), brokertest.Permissions{Write: ".*", Read: ".*"})
	r.Must(err)
	r.conn.URL = refusingChecks(t, user.AMQPURL)
	check := queue.Topology{Mode: queue.DeclarePassive, Queues: []queue.Queue{{Name: "q"}}}
	testutil.Fails(t, queue.Declare(t.Context(), r.conn, check), queue.ErrAccessRefused, "configure")
	r.Must(r.publisher(queue.PublisherConfig{RoutingKey: "q", Declare: check}).Send(t.Context(), body("a")))
	r.read(from(queue.Source{Queue: "q", Declare: check}), nil).expect("a")
}

// refusingChecks returns a URL through which each passive declaration of a queue
// becomes a real one, for which every version wants the configure permission.
func refusingChecks(t *testing.T, brokerURL string) string {
	u, _ := url.Parse(brokerURL)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); relays.Wait() })
	target := u.Host
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			relays.Go(func() { _, _ = io.Copy(client, server); _ = client.Close() })
			relays.Go(func() { clearPassiveBits(server, client); _ = server.Close() })
		}
	})
	u.Host = listener.Addr().String()
	return u.String()
}

func clearPassiveBits(server io.Writer, client io.Reader) {
	const protocolHeader, frameHeader, methodFrame, queueDeclare = 8, 7, 1, 50<<16 | 10
	_, _ = io.CopyN(server, client, protocolHeader)
	for head := make([]byte, frameHeader); ; {
		if _, err := io.ReadFull(client, head); err != nil {
			return
		}
		rest := make([]byte, binary.BigEndian.Uint32(head[3:])+1)
		_, _ = io.ReadFull(client, rest)
		if head[0] == methodFrame && binary.BigEndian.Uint32(rest) == queueDeclare {
			rest[7+rest[6]] &^= 1 // The flags follow the name.
		}
		_, _ = server.Write(slices.Concat(head, rest))
	}
}

func TestAPublisherReturnsWhenARefusalIsLifted(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	proxy := r.proxied()
	r.conn.RecoveryInterval = 100 * time.Millisecond
	var retries testutil.List[error]
	r.conn.Hooks.Retrying = retries.Add
	p := r.publisher(queue.PublisherConfig{RoutingKey: "q", Declare: queue.Topology{Mode: queue.DeclarePassive, Queues: []queue.Queue{{Name: "q"}}}})
	r.Delete("q")
	proxy.Cut()
	retries.Wait(t, 1)
	testutil.Fails(t, p.Send(t.Context(), body("a")), queue.ErrNotFound)
	r.Queue("q", nil)
	testutil.Eventually(t, "a message to pass", func() bool { return p.Send(t.Context(), body("b")) == nil })
	testutil.Equal(t, r.Drain("q"), "b")
}
