package superstream_test

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// limited is a connection whose open is answered with code 12 while full is set,
// as RabbitMQ does at a connection limit from 4.2.7 and 4.3.1.
type limited struct {
	net.Conn
	full     *atomic.Bool
	refusals *atomic.Int64
}

func (c limited) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if at := bytes.Index(p[:n], []byte{0x80, 0x15, 0, 1}); at >= 0 && at+10 <= n && c.full.Load() {
		p[at+9] = 12
		c.refusals.Add(1)
	}
	return n, err
}

func TestAConnectionLimitIsWaitedOut(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	var (
		full     atomic.Bool
		refusals atomic.Int64
		logs     [2]streamtest.Log
	)
	behind := e.Proxied(superstream.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return limited{c, &full, &refusals}, err
	}})
	p := behind.Producer(producer.Config{Stream: "s"})
	runs := []*streamtest.Running{behind.Start(consumer.Config{Stream: "s"}, logs[0].Handle), behind.Start(consumer.Config{Stream: "s", Group: "g"}, logs[1].Handle)}
	full.Store(true)
	behind.Proxy.Cut()
	e.Send(p, 0, 10)
	testutil.Eventually(t, "refusals that outlast a starting node's", func() bool { return refusals.Load() > 150 || runs[0].Ended() })
	if runs[0].Ended() {
		t.Fatalf("the run ended: %v", runs[0].Wait())
	}
	streamtest.Fails(t, p.Status()[0].Err, superstream.ErrAccessRefused, "connection limit")
	for _, r := range runs {
		streamtest.Fails(t, r.Status()[0].Err, superstream.ErrAccessRefused, "connection limit")
	}
	full.Store(false)
	e.Must(p.Flush(e.Ctx))
	for i, r := range runs {
		logs[i].Await(t, 10)
		r.Stop()
		logs[i].Exactly(t, 0, 10)
	}
}
