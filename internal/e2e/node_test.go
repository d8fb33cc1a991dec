package e2e

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/checkout"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// TestNode has the cases that need one node to themselves.
func TestNode(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a broker")
	}
	oauth2 := checkout.Build(t, "examples/oauth2")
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
		"stream.frame_max = 33554432", "auth_backends.1 = internal", "auth_backends.2 = rabbit_auth_backend_oauth2",
		"auth_oauth2.resource_server_id = rabbitmq", "auth_oauth2.default_key = k", "auth_oauth2.signing_keys.k = " + keyFile,
	}})
	t.Run("tokens are renewed on live connections", func(t *testing.T) { tokens(streamtest.On(t, b), key) })
	t.Run("the oauth2 example", func(t *testing.T) {
		issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			token, _ := sign(key, time.Now().Add(time.Hour))
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, token)
		}))
		defer issuer.Close()
		if out := checkout.Run(t, checkout.Root, []string{"WARREN_URL=rabbitmq-stream://" + b.Node(0).Addr(), "OAUTH_TOKEN_URL=" + issuer.URL}, oauth2); !strings.Contains(out, b.Version()) {
			t.Errorf("it printed %q", out)
		}
	})
	t.Run("a token is due during a disk alarm", func(t *testing.T) { tokenDuringAlarm(streamtest.On(t, b), key) })
	t.Run("a chunk of 20 MB", func(t *testing.T) { largeChunk(streamtest.On(t, b)) })
	t.Run("a disk alarm", func(t *testing.T) { diskAlarm(streamtest.On(t, b)) })
	t.Run("logs that lose their end", func(t *testing.T) { damagedLogs(t, b) })
	t.Run("ten restarts under a full window", func(t *testing.T) { restarts(streamtest.On(t, b)) })
}

func sign(key *rsa.PrivateKey, expiry time.Time) (string, error) {
	return jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		"aud": "rabbitmq", "sub": "app", "exp": expiry.Unix(), "scope": "rabbitmq.write:*/* rabbitmq.read:*/*",
	}).SignedString(key)
}

func tokens(e *streamtest.Env, key *rsa.PrivateKey) {
	const lifetime = 3 * time.Second
	e.Declare("tokens", 2)
	var issued, expired, dropped atomic.Int32
	user := e.With(superstream.Config{
		URLs:  []string{"rabbitmq-stream://" + e.Broker.Node(0).Addr()},
		Hooks: superstream.Hooks{Disconnected: func(superstream.ConnectionEvent) { dropped.Add(1) }},
		Token: func(context.Context) (string, time.Time, error) {
			if issued.Add(1) == 3 {
				return "", time.Time{}, os.ErrDeadlineExceeded // A failed renewal is tried again.
			}
			expiry := time.Now().Add(lifetime).Truncate(time.Second)
			time.AfterFunc(time.Until(expiry), func() { expired.Add(1) })
			token, err := sign(key, expiry)
			return token, expiry, err
		},
	})
	var log streamtest.Log
	r := user.Start(consumer.Config{Stream: "tokens", Group: "g"}, log.Handle)
	stop := e.Flow(user.Producer(producer.Config{Stream: "tokens"}), 100)
	testutil.Eventually(e.T, "three tokens to have expired", func() bool { return expired.Load() >= 3 })
	n := stop()
	log.Await(e.T, n)
	if dropped.Load() > 0 || issued.Load() < 4 {
		e.T.Errorf("%d connections ended, with %d tokens", dropped.Load(), issued.Load())
	}
	r.Stop()
	log.Exactly(e.T, 0, n)
}

func largeChunk(e *streamtest.Env) {
	e.Declare("large", 0)
	body := bytes.Repeat([]byte("0123456789"), 2<<20)
	p := e.Producer(producer.Config{Stream: "large", BufferBytes: 32 << 20})
	e.Must(p.SendWait(e.Ctx, superstream.Message{Body: body}))
	e.Must(p.SendWait(e.Ctx, superstream.Message{Body: []byte("next")}))
	if all := e.Read(consumer.Config{Stream: "large", BufferBytes: 1 << 20}).All(); len(all) != 2 || !bytes.Equal(all[0].Body, body) {
		e.T.Errorf("got %d messages", len(all))
	}
}

func diskAlarm(e *streamtest.Env) {
	e.Declare("alarm", 2)
	p := e.Producer(producer.Config{Stream: "alarm", BufferBytes: 64 << 10})
	e.Send(p, 0, 100)
	e.Must(p.Flush(e.Ctx))
	e.Must(e.Broker.Node(0).SetDiskAlarm(e.Ctx, true))
	var (
		n   = 100
		err error
	)
	for ; n < 100_000; n++ {
		if err = p.Send(e.Within(500*time.Millisecond), streamtest.Numbered(n)); err != nil {
			break
		}
	}
	streamtest.Fails(e.T, err, context.DeadlineExceeded, "buffer")
	if log := e.Read(consumer.Config{Stream: "alarm", Group: "g"}); log.Len() < 100 || log.Len() >= n {
		e.T.Errorf("a consumer read %d of %d during the alarm", log.Len(), n)
	}
	e.Must(e.Broker.Node(0).SetDiskAlarm(e.Ctx, false))
	e.Must(p.Flush(e.Ctx))
	e.Stored("alarm").Exactly(e.T, 0, n)
}

func restarts(e *streamtest.Env) {
	e.Declare("restarts", 0)
	p := e.Producer(producer.Config{Stream: "restarts"})
	node, sent := e.Broker.Node(0), 0
	// One command makes all ten, each once the leader is taking messages in again.
	const script = `Q = rabbit_misc:r(<<"/">>, queue, <<"restarts">>),
		Leader = fun() -> {ok, A} = rabbit_amqqueue:lookup(Q), amqqueue:get_pid(A) end,
		Tail = fun() -> try maps:get(last_chunk_id, osiris:get_stats(Leader())) catch _:_ -> -1 end end,
		Wait = fun W(From) -> case Tail() > From of true -> ok; false -> timer:sleep(1), W(From) end end,
		[begin Wait(Tail()), Wait(Tail()), {ok, _} = rabbit_stream_coordinator:restart_stream(Q) end || _ <- lists:seq(1, 10)].`
	done := make(chan error, 1)
	go func() {
		_, err := node.Ctl(e.Ctx, "rabbitmqctl", "eval", script)
		done <- err
	}()
	for len(done) == 0 {
		e.Send(p, sent, sent+1000)
		sent += 1000
	}
	e.Must(<-done)
	e.Must(p.Flush(e.Ctx))
	next := 0
	e.Must(e.Consumer(consumer.Config{Stream: "restarts", StopAtEnd: true}).Run(e.Ctx, func(_ context.Context, d *superstream.Delivery) error {
		if streamtest.Number(d) != next {
			e.T.Fatalf("offset %d has message %s, want %d", d.Offset, d.Body, next)
		}
		next++
		return nil
	}))
	if next != sent {
		e.T.Errorf("%d of %d messages are stored", next, sent)
	}
}
