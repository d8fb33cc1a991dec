package queue_test

import (
	"context"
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
	*testutil.Task
	t    *testing.T
	seen testutil.List[*queue.Delivery]
}

// read runs a reader. Deliveries are recorded and then given to handle, if any.
func (r *rig) read(cfg queue.ReaderConfig, handle queue.Handler) *job {
	r.t.Helper()
	cfg.Connection = r.conn
	reader, err := queue.NewReader(cfg)
	r.Must(err)
	j := &job{Reader: reader, t: r.t}
	j.Task = testutil.Go(r.t, func(ctx context.Context) error {
		return reader.Run(ctx, func(ctx context.Context, d *queue.Delivery) error {
			j.seen.Add(d)
			if handle == nil {
				return nil
			}
			return handle(ctx, d)
		})
	})
	return j
}

// started reads until a fault would no longer be a failure to start. The broker counts a
// consumer before its reader has heard of that.
func (r *rig) started(sources ...queue.Source) *job {
	r.t.Helper()
	var subscribed testutil.List[string]
	cfg := from(sources...)
	cfg.Hooks.Subscribed = subscribed.Add
	j := r.read(cfg, nil)
	subscribed.Wait(r.t, len(sources))
	return j
}

func from(sources ...queue.Source) queue.ReaderConfig { return queue.ReaderConfig{Sources: sources} }

func (j *job) stop() {
	j.t.Helper()
	j.Cancel()
	if err := j.Wait(); err != nil {
		j.t.Fatal(err)
	}
}

// expect waits for the reader to have seen exactly these bodies.
func (j *job) expect(want ...string) {
	j.t.Helper()
	var got []string
	for _, d := range j.seen.Wait(j.t, len(want)) {
		got = append(got, string(d.Body))
	}
	testutil.Equal(j.t, got, want...)
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), d)
	t.Cleanup(cancel)
	return ctx
}

func body(text string) queue.Message { return queue.Message{Body: []byte(text)} }
