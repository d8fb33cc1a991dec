package queue_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
)

// TestPrivateBroker holds the tests that reconfigure, alarm or restart a node.
func TestPrivateBroker(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	public, _ := x509.MarshalPKIXPublicKey(&key.PublicKey)
	keyFile := filepath.Join(t.TempDir(), "key.pem")
	if err := os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600); err != nil {
		t.Fatal(err)
	}
	b := brokertest.New(t, brokertest.Config{Plugins: []string{"rabbitmq_auth_backend_oauth2"}, Conf: []string{
		"auth_backends.1 = internal", "auth_backends.2 = rabbit_auth_backend_oauth2",
		"auth_oauth2.resource_server_id = rabbitmq", "auth_oauth2.default_key = k", "auth_oauth2.signing_keys.k = " + keyFile,
		"deprecated_features.permit.transient_nonexcl_queues = false", // The default from RabbitMQ 4.3.
	}})
	t.Run("token renewal", func(t *testing.T) { tokenRenewal(t, on(t, b), key) })
	t.Run("consumer timeout", func(t *testing.T) { consumerTimeout(t, on(t, b)) })
	t.Run("transient queues denied", func(t *testing.T) { transientDenied(t, on(t, b)) })
	t.Run("alarm", func(t *testing.T) { alarm(t, on(t, b)) })
	t.Run("restart", func(t *testing.T) { restart(t, on(t, b)) })
}

func tokenRenewal(t *testing.T, r *rig, key *rsa.PrivateKey) {
	const lifetime = 3 * time.Second
	r.Queue("token", nil)
	proxy := r.proxied()
	var expiries testutil.List[time.Time]
	r.conn = queue.Connection{URL: "amqp://" + proxy.Addr(), Token: func(context.Context) (string, time.Time, error) {
		expiry := time.Now().Add(lifetime).Truncate(time.Second)
		expiries.Add(expiry)
		if len(expiries.All()) == 2 {
			return "", time.Time{}, errBoom // A failed renewal is tried again.
		}
		token, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
			"aud": "rabbitmq", "sub": "app", "exp": expiry.Unix(), "scope": "rabbitmq.write:*/* rabbitmq.read:*/*",
		}).SignedString(key)
		return token, expiry, err
	}}
	p := r.publisher(queue.PublisherConfig{RoutingKey: "token"})
	testutil.Eventually(t, "a failed renewal", func() bool { return len(expiries.All()) >= 2 })
	j, sent := r.read(from(queue.Source{Queue: "token"}), nil), 0
	testutil.Eventually(t, "a token from three lifetimes after the first", func() bool {
		r.Must(p.Send(t.Context(), body("a")))
		sent++
		j.seen.Wait(t, sent)
		issued := expiries.All()
		return issued[len(issued)-1].Sub(issued[0]) > 3*lifetime
	})
	testutil.Equal(t, []int{proxy.Accepted()}, 2)
}

func consumerTimeout(t *testing.T, r *rig) {
	_, err := r.broker.Node(0).Ctl(t.Context(), "rabbitmqctl", "eval", "application:set_env(rabbit, channel_tick_interval, 200).")
	r.Must(err) // The broker looks for late consumers once a minute otherwise.
	r.Queue("slow", queue.Table{"x-queue-type": "quorum", "x-consumer-timeout": 300})
	r.Put("slow", "a")
	var retries testutil.List[error]
	r.conn.Hooks.Retrying = retries.Add
	j := r.read(from(queue.Source{Queue: "slow"}), func(ctx context.Context, d *queue.Delivery) error {
		if !d.Redelivered {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	j.expect("a", "a")
	j.stop()
	testutil.Fails(t, retries.All()[0], queue.ErrDisconnected, `queue "slow"`, "timed out")
}

func transientDenied(t *testing.T, r *rig) {
	err := queue.Declare(t.Context(), r.conn, queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: "transient", Transient: true}}})
	testutil.Fails(t, err, queue.ErrConflict, "make it durable")
}

func alarm(t *testing.T, r *rig) {
	r.Queue("alarm", nil)
	var blocked atomic.Int32
	r.conn.Hooks.Blocked = func(on bool, _ string) {
		if on {
			blocked.Add(1)
		}
	}
	p, closing := r.publisher(queue.PublisherConfig{RoutingKey: "alarm"}), r.publisher(queue.PublisherConfig{RoutingKey: "nowhere"})
	r.Must(r.broker.Node(0).SetMemoryAlarm(t.Context(), true))
	var results testutil.List[error]
	r.Must(errors.Join(p.SendAsync(t.Context(), body("a"), results.Add), closing.SendAsync(t.Context(), body("a"), nil)))
	testutil.Eventually(t, "the broker to block both", func() bool { return blocked.Load() == 2 })

	err := p.Send(within(t, 50*time.Millisecond), body("never"))
	testutil.Fails(t, err, queue.ErrBlocked, "not sent", "memory")
	testutil.Fails(t, err, context.DeadlineExceeded)
	testutil.Fails(t, closing.Close(within(t, 50*time.Millisecond)), queue.ErrBlocked)

	r.Must(r.broker.Node(0).SetMemoryAlarm(t.Context(), false))
	r.Must(p.Send(t.Context(), body("b")))
	testutil.Equal(t, r.Drain("alarm"), "a", "b")
}

func restart(t *testing.T, r *rig) {
	r.declare(queue.Topology{Queues: []queue.Queue{{Name: "kept"}, {Name: "live"}}})
	r.conn.RecoveryInterval = 100 * time.Millisecond
	p := r.publisher(queue.PublisherConfig{RoutingKey: "kept"})
	r.Must(p.Send(t.Context(), body("persistent")))
	r.Must(r.publisher(queue.PublisherConfig{RoutingKey: "kept", Transient: true}).Send(t.Context(), body("transient")))
	j := r.started(queue.Source{Queue: "live"})

	r.Must(r.broker.Node(0).Stop(t.Context()))
	testutil.Fails(t, p.Send(within(t, 50*time.Millisecond), body("never")), queue.ErrDisconnected, "not sent")
	r.Must(r.broker.Node(0).Start(t.Context()))

	r.Must(p.Send(t.Context(), queue.Message{RoutingKey: "live", Body: []byte("a")}))
	j.expect("a")
	testutil.Equal(t, r.Drain("kept"), "persistent")
}
