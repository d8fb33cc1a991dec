// Package streamtest sets up streams, producers and consumers for tests.
package streamtest

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Env is a test with a cluster handle. Its methods fail the test on an error,
// and what they open is closed when the test ends.
type Env struct {
	T       *testing.T
	Ctx     context.Context // ends before the test would time out
	Broker  *brokertest.Broker
	Fake    *fakecluster.Cluster // in place of Broker
	Cluster *superstream.Cluster
	Proxy   *brokertest.Proxy // set by Proxied
}

// Shared runs the test in parallel with others, on the shared node.
func Shared(t *testing.T) *Env {
	t.Helper()
	t.Parallel()
	return On(t, brokertest.Shared(t))
}

// On connects to b.
func On(t *testing.T, b *brokertest.Broker) *Env {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	t.Cleanup(cancel)
	return (&Env{T: t, Ctx: ctx, Broker: b}).With(superstream.Config{})
}

// Fake runs a test in virtual time, on a fake cluster. It runs under -short too.
func Fake(t *testing.T, nodes int, test func(*Env)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(OnFake(t, fakecluster.New(t, fakecluster.Config{Nodes: nodes})))
	})
}

// OnFake connects to c.
func OnFake(t *testing.T, c *fakecluster.Cluster) *Env {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	t.Cleanup(cancel)
	return (&Env{T: t, Ctx: ctx, Fake: c}).With(superstream.Config{})
}

// With returns an Env that has a new handle, by default on the same broker.
func (e *Env) With(cfg superstream.Config) *Env {
	e.T.Helper()
	switch {
	case cfg.URLs != nil:
	case e.Fake != nil:
		cfg.URLs, cfg.Dial = e.Fake.URLs(), e.Fake.Dial
	default:
		cfg.URLs = e.Broker.URLs()
	}
	cfg.Logger = slog.New(slog.NewTextHandler(e.T.Output(), nil))
	cluster, err := superstream.Connect(e.Ctx, cfg)
	e.Must(err)
	e.T.Cleanup(cluster.Close)
	return &Env{T: e.T, Ctx: e.Ctx, Broker: e.Broker, Fake: e.Fake, Cluster: cluster}
}

// Proxied is With through a new proxy to the first node.
func (e *Env) Proxied(cfg superstream.Config) *Env {
	e.T.Helper()
	proxy, err := brokertest.NewProxy(e.Broker.Node(0).DirectAddr())
	e.Must(err)
	e.T.Cleanup(func() { _ = proxy.Close() })
	cfg.URLs, cfg.MapAddress = []string{proxy.URL(e.Broker.URL())}, func(string) string { return proxy.Addr() }
	behind := e.With(cfg)
	behind.Proxy = proxy
	return behind
}

// Must fails the test if there is an error.
func (e *Env) Must(err error) {
	e.T.Helper()
	if err != nil {
		e.T.Fatal(err)
	}
}

// Fails checks that err is of a kind, unless that is nil, and has each text.
var Fails = testutil.Fails

// Within returns a context that ends after d.
func (e *Env) Within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(e.Ctx, d)
	e.T.Cleanup(cancel)
	return ctx
}

// Declare makes a super stream, or with no partitions a plain stream.
func (e *Env) Declare(name string, partitions int) {
	e.T.Helper()
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: name, Partitions: partitions, Plain: partitions == 0}))
}

// Producer opens one.
func (e *Env) Producer(cfg producer.Config) *producer.Producer {
	e.T.Helper()
	p, err := producer.New(e.Ctx, e.Cluster, cfg)
	e.Must(err)
	e.T.Cleanup(func() { _ = p.Close(e.Ctx) })
	return p
}

// Keys is how many keys numbered messages have among them.
const Keys = 101

// Numbered is the message whose body is n. Its key is n modulo Keys.
func Numbered(n int) superstream.Message {
	return superstream.Message{Key: "k" + strconv.Itoa(n%Keys), Body: strconv.AppendInt(nil, int64(n), 10)}
}

// Number reads a numbered message, or gives -1.
func Number(d *superstream.Delivery) int {
	n, err := strconv.Atoi(string(d.Body))
	if err != nil {
		return -1
	}
	return n
}

// Send sends the messages numbered from from to before to, without waiting.
func (e *Env) Send(p *producer.Producer, from, to int) {
	e.T.Helper()
	for n := from; n < to; n++ {
		if err := p.Send(e.Ctx, Numbered(n)); err != nil {
			e.T.Fatal(err)
		}
	}
}

// Load is Send for a named producer. A message's sequence is its number plus 1.
func (e *Env) Load(p *producer.Producer, from, to int) {
	e.T.Helper()
	for n := from; n < to; n++ {
		msg := Numbered(n)
		msg.Sequence = uint64(n + 1)
		e.Must(p.Send(e.Ctx, msg))
	}
}

// Fill stores the messages numbered from from to before to.
func (e *Env) Fill(stream string, from, to int) {
	e.T.Helper()
	p := e.Producer(producer.Config{Stream: stream})
	e.Send(p, from, to)
	e.Must(p.Close(e.Ctx))
}

// Flow sends numbered messages from 0, about perSecond a second, until stop is
// called. That waits until they are stored, and says how many there are.
func (e *Env) Flow(p *producer.Producer, perSecond int) (stop func() int) {
	ctx, cancel := context.WithCancel(e.Ctx)
	var (
		sent int
		err  error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(10 * time.Millisecond)
		defer ticker.Stop()
		for ctx.Err() == nil && err == nil {
			for end := sent + max(perSecond/100, 1); sent < end && err == nil; sent++ {
				err = p.Send(e.Ctx, Numbered(sent))
			}
			<-ticker.C
		}
	}()
	e.T.Cleanup(func() { cancel(); <-done })
	return func() int {
		e.T.Helper()
		cancel()
		<-done
		e.Must(errors.Join(err, p.Flush(e.Ctx)))
		return sent
	}
}

// Consumer makes one.
func (e *Env) Consumer(cfg consumer.Config) *consumer.Consumer {
	e.T.Helper()
	c, err := consumer.New(e.Cluster, cfg)
	e.Must(err)
	return c
}

// Read runs a consumer to the end.
func (e *Env) Read(cfg consumer.Config) *Log {
	e.T.Helper()
	cfg.StopAtEnd = true
	log := new(Log)
	e.Must(e.Consumer(cfg).Run(e.Ctx, log.Handle))
	return log
}

// Stored returns all that a stream holds.
func (e *Env) Stored(stream string) *Log {
	e.T.Helper()
	return e.Read(consumer.Config{Stream: stream})
}

// Lag is a group's, by partition.
func (e *Env) Lag(stream, group string) []consumer.PartitionLag {
	e.T.Helper()
	lags, err := consumer.Lag(e.Ctx, e.Cluster, consumer.Config{Stream: stream, Group: group})
	e.Must(err)
	return lags
}
