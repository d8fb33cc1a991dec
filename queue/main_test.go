package queue_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// rig is a test's broker.
type rig struct {
	*amqptest.Client
	t      *testing.T
	broker *brokertest.Broker
	conn   queue.Connection
}

func shared(t *testing.T) *rig {
	t.Parallel()
	return on(t, brokertest.Shared(t))
}

func on(t *testing.T, b *brokertest.Broker) *rig {
	return &rig{Client: amqptest.New(t, b, 0), t: t, broker: b, conn: queue.Connection{URL: b.AMQPURL()}}
}

// proxied sends the rig's readers and publishers through a proxy.
func (r *rig) proxied() (p *brokertest.Proxy) {
	p, r.conn.URL = r.Proxy()
	return p
}

func (r *rig) declare(t queue.Topology) {
	r.t.Helper()
	t.Mode = queue.DeclareAll
	r.Must(queue.Declare(r.t.Context(), r.conn, t))
}

func (r *rig) publisher(cfg queue.PublisherConfig) *queue.Publisher {
	r.t.Helper()
	cfg.Connection = r.conn
	p, err := queue.NewPublisher(r.t.Context(), cfg)
	r.Must(err)
	r.t.Cleanup(func() { _ = p.Close(within(r.t, time.Second)) })
	return p
}

// job is a running reader.
type job struct {
	*queue.Reader
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	seen   list[*queue.Delivery]
}

// read runs a reader. Deliveries are recorded and then given to handle, if any.
func (r *rig) read(cfg queue.ReaderConfig, handle queue.Handler) *job {
	r.t.Helper()
	cfg.Connection = r.conn
	reader, err := queue.NewReader(cfg)
	r.Must(err)
	ctx, cancel := context.WithCancel(r.t.Context())
	j := &job{Reader: reader, t: r.t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(j.done)
		j.err = reader.Run(ctx, func(ctx context.Context, d *queue.Delivery) error {
			if j.seen.add(d); handle == nil {
				return nil
			}
			return handle(ctx, d)
		})
	}()
	r.t.Cleanup(func() { <-j.done })
	return j
}

func from(sources ...queue.Source) queue.ReaderConfig { return queue.ReaderConfig{Sources: sources} }

func (j *job) wait() error {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(testutil.Patience):
		j.t.Fatal("the reader is still running")
	}
	return j.err
}

func (j *job) stop() {
	j.t.Helper()
	j.cancel()
	if err := j.wait(); err != nil {
		j.t.Fatal(err)
	}
}

// expect waits for the reader to have seen exactly these bodies.
func (j *job) expect(want ...string) {
	j.t.Helper()
	var got []string
	for _, d := range j.seen.wait(j.t, len(want)) {
		got = append(got, string(d.Body))
	}
	equal(j.t, got, want...)
}

// list is a slice that is safe for concurrent use.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, v)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list[T]) wait(t *testing.T, n int) []T {
	t.Helper()
	testutil.Eventually(t, "events", func() bool { return len(l.all()) >= n })
	return l.all()
}

func equal[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// fails checks an error's kind, if one is given, and its text.
func fails(t *testing.T, err, kind error, mentions ...string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) {
		t.Fatalf("got %v, want an error of the kind %v", err, kind)
	}
	for _, m := range mentions {
		if !strings.Contains(err.Error(), m) {
			t.Errorf("%q does not mention %q", err, m)
		}
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), d)
	t.Cleanup(cancel)
	return ctx
}

func body(text string) queue.Message { return queue.Message{Body: []byte(text)} }
