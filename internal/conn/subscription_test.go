package conn_test

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// The broker drops a connection a minute after an update that gets no answer.
func TestAnUpdateThatIsWaitingAsAMemberLeavesIsAnswered(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	var written testutil.Buffer
	e = e.With(superstream.Config{Dial: tap(&written)})
	recovery := conn.Recovery{Pool: access.Pool(e.Cluster), Stream: "s", Role: conn.Consuming}
	attachment, err := recovery.Attach(e.Ctx, func(*conn.Attachment) error { return nil })
	e.Must(err)
	defer attachment.Release()
	told := make(chan struct{})
	sub, err := attachment.Subscribe(e.Ctx, wire.OffsetSpec{Type: wire.OffsetNext}, map[string]string{"single-active-consumer": "true", "name": "g"},
		conn.Sink{Update: func(*conn.Subscription, uint32, bool) { close(told) }})
	e.Must(err)
	<-told
	sub.Leave(e.Ctx)
	e.Must(attachment.Sync(e.Ctx))
	if n := strings.Count(written.String(), "\x80\x1a\x00\x01"); n != 1 {
		t.Errorf("the update got %d answers", n)
	}
}

type tapped struct {
	net.Conn
	log io.Writer
}

func (c tapped) Write(p []byte) (int, error) { return io.MultiWriter(c.log, c.Conn).Write(p) }

func tap(written io.Writer) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return tapped{c, written}, err
	}
}

func TestFewSubscriptionsWaitForTheBrokerAtOnce(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		var written testutil.Buffer
		fake := e.Fake
		e = e.With(superstream.Config{URLs: fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			c, err := fake.Dial(ctx, network, address)
			return tapped{c, &written}, err
		}})
		recovery := conn.Recovery{Pool: access.Pool(e.Cluster), Stream: "s", Role: conn.Locking}
		attachment, err := recovery.Attach(e.Ctx, func(*conn.Attachment) error { return nil })
		e.Must(err)
		defer attachment.Release()
		sent := func() int { return strings.Count(written.String(), "single-active-consumer") }

		fake.Nodes()[0].SetDelay(time.Second)
		var all errgroup.Group
		for range 10 {
			all.Go(func() error {
				_, err := attachment.Subscribe(e.Ctx, wire.OffsetSpec{Type: wire.OffsetNext}, conn.LockProperties("g"), conn.Sink{})
				return err
			})
		}
		synctest.Wait()
		if sent() != 4 {
			t.Errorf("%d are waiting for an answer", sent())
		}
		if err := all.Wait(); err != nil || sent() != 10 {
			t.Errorf("%d were sent in all: %v", sent(), err)
		}
	})
}
