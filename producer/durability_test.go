package producer_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestAPredecessorsLateFramesHideNothing(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	cfg := producer.Config{Stream: "s", Name: "n"}
	behind := e.Proxied(superstream.Config{})
	former := behind.Producer(cfg)
	behind.Proxy.Hold(brokertest.ToServer)
	e.Send(former, 100, 110)

	successor := e.Producer(cfg)
	behind.Proxy.Release(brokertest.ToServer)
	e.Must(former.Flush(e.Ctx))
	e.Send(successor, 0, 10)
	e.Must(successor.Close(e.Ctx))
	if got := e.Stored("s").Numbers(); len(got) != 20 {
		t.Fatalf("all 20 were confirmed, and the stream has %v", got)
	}
}

func TestSmallSequencesAreRefusedUnderANameThatWasNumberedFromTheClock(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		cfg := producer.Config{Stream: "s", Name: "n"}
		former := e.Producer(cfg)
		e.Must(errors.Join(former.Send(e.Ctx, message{Sequence: 1<<60 + 5}), former.Close(e.Ctx)))
		streamtest.Fails(e.T, e.Producer(cfg).Send(e.Ctx, message{Sequence: 1}), producer.ErrSequence, "another name")
	})
}

func TestWhatADeletedStreamHadIsNotSkipped(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	cfg := producer.Config{Stream: "s", Name: "n"}
	first := e.Producer(cfg)
	e.Must(errors.Join(first.Send(e.Ctx, message{Sequence: 50}), first.Close(e.Ctx)))

	behind := e.Proxied(superstream.Config{})
	p := behind.Producer(cfg)
	behind.Proxy.Refuse(true)
	behind.Proxy.Cut()
	awaitRecovering(t, p)
	e.Must(topology.Delete(e.Ctx, e.Cluster, "s"))
	e.Declare("s", 0)
	behind.Proxy.Refuse(false)
	testutil.Eventually(t, "recovery", func() bool { return p.Status()[0].Connected })
	e.Must(p.SendWait(e.Ctx, message{Sequence: 1, Body: []byte("0")}))
	e.Stored("s").Exactly(t, 0, 1)
}

func TestAMessageThatNeverLeftIsWithdrawn(t *testing.T) {
	for name, subEntrySize := range map[string]int{"plain": 0, "sub-entries": 10} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			behind := e.Proxied(superstream.Config{})
			p := behind.Producer(producer.Config{Stream: "s", WithdrawUnsent: true, SubEntrySize: subEntrySize})
			givesUp := func(n int, maybeStored bool) {
				t.Helper()
				err := p.SendWait(e.Within(200*time.Millisecond), streamtest.Numbered(n))
				if failure, ok := errors.AsType[*producer.SendError](err); !ok || failure.MaybeStored != maybeStored || !errors.Is(err, context.DeadlineExceeded) {
					t.Fatalf("got %v", err)
				}
			}
			behind.Proxy.Hold(brokertest.ToClient)
			givesUp(0, true)
			behind.Proxy.Refuse(true)
			behind.Proxy.Cut()
			behind.Proxy.Release(brokertest.ToClient)
			awaitRecovering(t, p)
			for n := 1; n < 400; n += 127 { // Across the ends of the lane's segments.
				givesUp(n, false)
				e.Send(p, n, n+127)
			}
			behind.Proxy.Refuse(false)
			e.Must(p.Flush(e.Ctx))
			e.Stored("s").Exactly(t, 0, 509)
		})
	}
}

func TestWhatAMQP091CannotCarryIsWarnedOfOnce(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	var log testutil.Buffer
	cluster, err := superstream.Connect(e.Ctx, superstream.Config{URLs: e.Broker.URLs(), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	e.Must(err)
	defer cluster.Close()
	p, err := producer.New(e.Ctx, cluster, producer.Config{Stream: "s"})
	e.Must(err)
	for range 3 {
		e.Must(p.SendWait(e.Ctx, message{Properties: &superstream.Properties{Headers: map[string]any{"id": superstream.UUID{}}}}))
	}
	if n := strings.Count(log.String(), "UUID"); n != 1 {
		t.Errorf("%d warnings in %q", n, log.String())
	}
}
