package producer_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func awaitRecovering(t *testing.T, p *producer.Producer) {
	t.Helper()
	testutil.Eventually(t, "the loss to show", func() bool { s := p.Status()[0]; return !s.Connected && s.Err != nil })
}

func TestACutWithMessagesUnconfirmed(t *testing.T) {
	for _, cfg := range []producer.Config{{Stream: "s"}, {Stream: "s", SubEntrySize: 7}} {
		t.Run(fmt.Sprint("sub-entries of ", cfg.SubEntrySize), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 3)
			behind := e.Proxied(superstream.Config{})
			p := behind.Producer(cfg)
			var got results
			behind.Proxy.Hold(brokertest.ToClient)
			got.send(e, p, 0, 1000)
			testutil.Eventually(t, "messages to be stored", func() bool { return e.Stored("s").Len() > 900 })
			behind.Proxy.Hold(brokertest.ToServer)
			got.send(e, p, 1000, 2000)
			behind.Proxy.Cut()
			behind.Proxy.Release(brokertest.ToClient)
			behind.Proxy.Release(brokertest.ToServer)
			got.send(e, p, 2000, 3000)
			e.Must(p.Flush(e.Ctx))
			got.each(t, 3000, nil)
			e.Stored("s").Exactly(t, 0, 3000)
		})
	}
}

func TestCutsDuringRecoveryLeaveNoPartitionSilent(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 8)
	behind := e.Proxied(superstream.Config{PartitionsPerConnection: 2})
	stop := e.Flow(behind.Producer(producer.Config{Stream: "s"}), 5000)
	for range 30 {
		accepted := behind.Proxy.Accepted()
		behind.Proxy.Cut()
		testutil.Eventually(t, "a new connection", func() bool { return behind.Proxy.Accepted() > accepted+1 })
	}
	n := stop()
	e.Stored("s").Exactly(t, 0, n)
}

func TestASilentLinkIsFoundAndDeadlinesHold(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	behind := e.Proxied(superstream.Config{Heartbeat: time.Second})
	p := behind.Producer(producer.Config{Stream: "s"})
	behind.Proxy.Silence()
	err := p.SendWait(e.Within(50*time.Millisecond), streamtest.Numbered(0))
	if failure, ok := errors.AsType[*producer.SendError](err); !ok || !failure.MaybeStored || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	behind.Proxy.Restore()
	e.Send(p, 1, 100)
	e.Must(p.Flush(e.Ctx))
	e.Stored("s").Exactly(t, 0, 100)
}

func TestAMessageOutOfTimeSaysWhetherItMayBeStored(t *testing.T) {
	for _, subEntrySize := range []int{0, 10} {
		t.Run(fmt.Sprint("sub-entries of ", subEntrySize), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			behind := e.Proxied(superstream.Config{})
			p := behind.Producer(producer.Config{Stream: "s", DeliveryTimeout: time.Second, SubEntrySize: subEntrySize})
			expires := func(n int, maybeStored bool) {
				t.Helper()
				err := p.SendWait(e.Ctx, streamtest.Numbered(n))
				if failure, ok := errors.AsType[*producer.SendError](err); !ok || failure.MaybeStored != maybeStored || !errors.Is(err, producer.ErrTimeout) {
					t.Fatalf("got %v", err)
				}
			}
			behind.Proxy.Hold(brokertest.ToClient)
			expires(0, true)
			behind.Proxy.Refuse(true)
			behind.Proxy.Cut()
			behind.Proxy.Release(brokertest.ToClient)
			awaitRecovering(t, p)
			e.Send(p, 900, 925)
			expires(999, false)
			streamtest.Fails(t, p.Flush(e.Ctx), producer.ErrTimeout, "25 messages failed", "was not stored")

			behind.Proxy.Refuse(false)
			testutil.Eventually(t, "recovery", func() bool { return p.Status()[0].Connected })
			e.Send(p, 1, 4)
			err := p.Close(e.Ctx) // Another goroutine's Flush must not have used the failure up.
			streamtest.Fails(t, err, producer.ErrTimeout, "25 messages failed")
			if superstream.Retryable(err) {
				t.Errorf("%v is retryable", err)
			}
			e.Stored("s").Exactly(t, 0, 4)
		})
	}
}

func TestADeletedPartitionFailsItsKeysOnly(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	p := e.Producer(producer.Config{Stream: "s", RefreshInterval: 10 * time.Millisecond})
	streamtest.Fails(t, topology.Delete(e.Ctx, e.Cluster, "s-1"), superstream.ErrConfig, "is a partition")
	amqptest.New(t, e.Broker, 0).Delete("s-1")
	for n := range 30 {
		msg := streamtest.Numbered(n)
		if err := p.SendWait(e.Ctx, msg); partition.Index(msg.Key, 3) == 1 {
			streamtest.Fails(t, err, superstream.ErrNotFound, "s-1")
		} else {
			e.Must(err)
		}
	}
	for _, d := range e.Stored("s").All() {
		if key, _ := d.Key(); d.Partition != fmt.Sprint("s-", partition.Index(key, 3)) {
			t.Errorf("key %q moved to %s", key, d.Partition)
		}
	}
}

func TestADeletedSuperStreamIsFinal(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	p := e.Producer(producer.Config{Stream: "s", DeliveryTimeout: -1})
	e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
	err := errors.Join(p.Send(e.Ctx, streamtest.Numbered(1)), p.Flush(e.Ctx))
	streamtest.Fails(t, err, superstream.ErrNotFound)
	if superstream.Retryable(err) {
		t.Errorf("%v is retryable", err)
	}
}

func TestCloseDuringRecoveryGivesEveryMessageOneResult(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	behind := e.Proxied(superstream.Config{})
	p := behind.Producer(producer.Config{Stream: "s", BufferBytes: 64 << 10})
	behind.Proxy.Refuse(true)
	behind.Proxy.Cut()
	awaitRecovering(t, p)
	var got results
	got.send(e, p, 0, 300)

	var others sync.WaitGroup
	others.Go(func() { // It is waiting for room.
		if err := p.Send(e.Ctx, message{Body: make([]byte, 60<<10)}); !errors.Is(err, superstream.ErrClosed) {
			t.Errorf("a blocked Send returned %v", err)
		}
	})
	ctx := e.Within(100 * time.Millisecond)
	others.Go(func() { _ = p.Close(ctx) })
	_ = p.Close(ctx)
	others.Wait()
	got.each(t, 300, superstream.ErrClosed)
	e.Must(p.Close(e.Ctx))
}

func TestCallbacksMayCallTheProducer(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	p := e.Producer(producer.Config{Stream: "s"})
	closed := make(chan error)
	e.Must(p.SendAsync(e.Ctx, streamtest.Numbered(0), func(producer.Result) {
		closed <- errors.Join(p.SendWait(e.Ctx, streamtest.Numbered(1)), p.Send(e.Ctx, streamtest.Numbered(2)), p.Flush(e.Ctx), p.Close(e.Ctx))
	}))
	e.Must(<-closed)
	e.Stored("s").Exactly(t, 0, 3)
}

func TestClosingTheClusterFailsWhatIsPending(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	behind := e.Proxied(superstream.Config{})
	p := behind.Producer(producer.Config{Stream: "s"})
	behind.Proxy.Hold(brokertest.ToClient)
	e.Send(p, 0, 10)
	behind.Cluster.Close()
	streamtest.Fails(t, p.Flush(e.Ctx), superstream.ErrClosed, "10 messages failed")
	streamtest.Fails(t, p.Send(e.Ctx, message{}), superstream.ErrClosed)
}
