package brokertest_test

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

// echoServer sends its greeting and then returns what it gets.
func echoServer(t *testing.T, greeting string) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, greeting)
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	t.Cleanup(func() { _ = l.Close(); serving.Wait() })
	return l
}

func proxyTo(t *testing.T, servers ...net.Listener) *brokertest.Proxy {
	t.Helper()
	var targets []string
	for _, s := range servers {
		targets = append(targets, s.Addr().String())
	}
	p, err := brokertest.NewProxy(targets...)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

type client struct {
	net.Conn
	t *testing.T
}

func dial(t *testing.T, p *brokertest.Proxy, greeting string) client {
	t.Helper()
	conn, err := net.Dial("tcp", p.Addr())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	c := client{conn, t}
	c.expect(greeting)
	return c
}

func (c client) send(text string) {
	c.t.Helper()
	_, err := io.WriteString(c, text)
	must(c.t, err)
}

func (c client) read(n int, wait time.Duration) (string, error) {
	_ = c.SetReadDeadline(time.Now().Add(wait))
	buf := make([]byte, n)
	n, err := io.ReadFull(c, buf)
	return string(buf[:n]), err
}

func (c client) expect(want string) {
	c.t.Helper()
	if got, err := c.read(len(want), testutil.Patience); got != want {
		c.t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func (c client) expectNothing() {
	c.t.Helper()
	if got, err := c.read(1, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("read %q, %v; want an open, quiet link", got, err)
	}
}

func (c client) expectClosed() {
	c.t.Helper()
	if got, err := c.read(1, testutil.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("read %q, %v; want a closed link", got, err)
	}
}

func TestProxyCutAndRefuse(t *testing.T) {
	p := proxyTo(t, echoServer(t, "hi"))
	c := dial(t, p, "hi")
	p.Refuse(true)
	if conn, err := net.Dial("tcp", p.Addr()); err == nil { // else the reset came first
		defer conn.Close()
		client{conn, t}.expectClosed()
	}
	c.send("still")
	c.expect("still")
	if p.Links() != 1 || p.Accepted() != 2 {
		t.Errorf("%d links of %d accepted", p.Links(), p.Accepted())
	}
	p.Cut()
	c.expectClosed()
	p.Refuse(false)
	must(t, dial(t, p, "hi").Close())
	testutil.Eventually(t, "no links", func() bool { return p.Links() == 0 })
}

func TestProxyHoldLosesNothing(t *testing.T) {
	p := proxyTo(t, echoServer(t, "hi"))
	c := dial(t, p, "hi")
	p.Hold(brokertest.ToClient)
	c.send("held")
	testutil.Eventually(t, "the request to pass", func() bool { return p.Bytes(brokertest.ToServer) == 4 })
	c.expectNothing()
	p.Release(brokertest.ToClient)
	c.expect("held")
	testutil.Eventually(t, "the answer to be counted", func() bool { return p.Bytes(brokertest.ToClient) == 6 })
	p.Hold(brokertest.ToServer)
	c.send("Close must not wait for this")
}

func TestProxySilence(t *testing.T) {
	p := proxyTo(t, echoServer(t, "hi"))
	old, leaving := dial(t, p, "hi"), dial(t, p, "hi")
	p.Silence()
	old.send("lost")
	must(t, leaving.Close())
	dial(t, p, "").expectNothing()
	testutil.Eventually(t, "all three links to be open", func() bool { return p.Links() == 3 })
	p.Restore()
	old.send("lost too")
	old.expectNothing()
	testutil.Eventually(t, "the close to arrive", func() bool { return p.Links() == 2 })
	dial(t, p, "hi")
}

func TestProxyDelayOverlaps(t *testing.T) {
	const delay, writes = 200 * time.Millisecond, 400
	p := proxyTo(t, echoServer(t, "hi"))
	c := dial(t, p, "hi")
	p.SetDelay(delay)
	start := time.Now()
	for range writes {
		c.send(string(make([]byte, 16<<10)))
	}
	_, err := c.read(writes*16<<10, testutil.Patience)
	must(t, err)
	// A delay paid for each read in turn would take 10 seconds or more.
	if took := time.Since(start); took < delay || took > 45*delay {
		t.Errorf("took %v", took)
	}
}

func TestProxyBalances(t *testing.T) {
	b := echoServer(t, "b")
	p := proxyTo(t, echoServer(t, "a"), b, echoServer(t, "c"))
	for _, want := range "abca" {
		dial(t, p, string(want))
	}
	must(t, b.Close())
	dial(t, p, "c")
	if got, want := p.URL("amqp://u:p@host:1/%2F"), "amqp://u:p@"+p.Addr()+"/%2F"; got != want {
		t.Errorf("URL is %s, want %s", got, want)
	}
}
