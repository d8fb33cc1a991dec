package e2e

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// startsWhileDown has a service start on a handle that cannot dial for as long as outage takes.
func startsWhileDown(e *streamtest.Env, cfg superstream.Config, outage func()) {
	t := e.T
	e.Declare("s", 3)
	var up atomic.Bool
	dial := cfg.Dial
	cfg.Lazy, cfg.Dial = true, func(ctx context.Context, network, address string) (net.Conn, error) {
		if !up.Load() {
			return nil, errors.New("the broker is down")
		}
		return dial(ctx, network, address)
	}
	service := e.With(cfg)
	p := service.Producer(producer.Config{Stream: "s", Lazy: true})
	var log streamtest.Log
	member := service.Go(consumer.Config{Stream: "s", Group: "g"}, func(ctx context.Context, c *consumer.Consumer) error { return c.Run(ctx, log.Handle) })
	outage()
	streamtest.Fails(t, p.Send(e.Within(200*time.Millisecond), streamtest.Numbered(0)), context.DeadlineExceeded, "is down")
	streamtest.Fails(t, p.TrySend(e.Ctx, streamtest.Numbered(0), nil), producer.ErrBufferFull, "is down")
	streamtest.Fails(t, p.Ready(), superstream.ErrUnavailable, "is down")
	streamtest.Fails(t, member.Ready(), superstream.ErrUnavailable)
	e.Must(p.Err())

	up.Store(true)
	e.Send(p, 0, 100)
	log.Await(t, 100)
	testutil.Eventually(t, "both to be ready", func() bool { return p.Ready() == nil && member.Ready() == nil })
	member.Stop()
	e.Must(p.Close(e.Ctx))
	<-p.Done()
	streamtest.Fails(t, p.Err(), superstream.ErrClosed)
	streamtest.Fails(t, member.Ready(), nil, "not running")
}

func TestAServiceStartsWhileTheBrokerIsDown(t *testing.T) {
	t.Run("real", func(t *testing.T) {
		startsWhileDown(streamtest.Shared(t), superstream.Config{Dial: new(net.Dialer).DialContext}, func() {})
	})
	t.Run("for minutes", func(t *testing.T) {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			startsWhileDown(e, superstream.Config{URLs: e.Fake.URLs(), Dial: e.Fake.Dial}, func() { time.Sleep(3 * time.Minute) })
		})
	})
}

func TestALazyProducerStartsWithAPartitionOutOfReach(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 3)
		stream, err := topology.Discover(e.Ctx, e.Cluster, "s")
		e.Must(err)
		var up atomic.Bool
		service := e.With(superstream.Config{URLs: e.Fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == stream.Partitions[0].Leader && !up.Load() {
				return nil, errors.New("the node is down")
			}
			return e.Fake.Dial(ctx, network, address)
		}})
		p := service.Producer(producer.Config{Stream: "s", Lazy: true})
		for n := range 100 {
			send := p.Send
			if msg := streamtest.Numbered(n); stream.Partitions[partition.Index(msg.Key, 3)].Leader != stream.Partitions[0].Leader {
				send = p.SendWait
			}
			e.Must(send(e.Within(5*time.Second), streamtest.Numbered(n)))
		}
		streamtest.Fails(e.T, p.Ready(), superstream.ErrUnavailable, "s-0", "is down")
		up.Store(true)
		e.Must(p.Flush(e.Ctx))
		e.Must(p.Ready())
		e.Stored("s").Exactly(e.T, 0, 100)
	})
}

func TestAFailedProducerSaysSo(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	for _, p := range []*producer.Producer{e.Producer(producer.Config{Stream: "missing", Lazy: true}), e.Producer(producer.Config{Stream: "s"})} {
		if p.Ready() == nil {
			e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
		}
		select {
		case <-p.Done():
		case <-e.Ctx.Done():
		}
		streamtest.Fails(t, p.Err(), superstream.ErrNotFound)
		streamtest.Fails(t, p.Ready(), superstream.ErrNotFound)
	}
}
