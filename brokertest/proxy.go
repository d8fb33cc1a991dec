package brokertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
)

// Direction is one way through a [Proxy].
type Direction int

// The two directions.
const (
	ToServer Direction = iota
	ToClient
)

// A relay buffers at most proxyQueue reads of proxyRead bytes each way: enough
// that a delay does not limit throughput.
const (
	proxyRead  = 64 << 10
	proxyQueue = 512
)

// Proxy forwards TCP connections ("links") from a loopback port, and breaks
// them on request. It is safe for concurrent use.
type Proxy struct {
	listener net.Listener
	cancel   context.CancelFunc // ends dials
	workers  sync.WaitGroup
	bytes    [2]atomic.Int64
	delay    atomic.Int64 // one way
	accepted atomic.Int64

	mu       sync.Mutex
	changed  *sync.Cond // any field below, or a link's flags
	links    map[*relay]struct{}
	held     [2]bool
	silent   bool
	refusing bool
	closed   bool
}

// relay is a client's connection and ours to the target. Its flags are guarded
// by the proxy's mutex.
type relay struct {
	client, server *net.TCPConn
	silenced       bool // for good: it may have lost bytes
	closed         bool
}

type segment struct {
	data []byte
	due  time.Time
}

// NewProxy starts a proxy to one or more host:port targets. With several, it
// is a load balancer: each link goes to the next target that accepts it. The
// caller must close the proxy.
func NewProxy(targets ...string) (*Proxy, error) {
	if len(targets) == 0 {
		return nil, errors.New("brokertest: a proxy needs a target")
	}
	for i, target := range targets {
		if _, _, err := net.SplitHostPort(target); err != nil {
			return nil, fmt.Errorf("brokertest: proxy target %d is not of the form host:port", i+1)
		}
	}
	p, err := listenProxy()
	if err != nil {
		return nil, fmt.Errorf("brokertest: %w", err)
	}
	p.serve(targets)
	return p, nil
}

func listenProxy() (*Proxy, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", keeper.Addr(0))
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, cancel: func() {}, links: map[*relay]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	return p, nil
}

// Addr is the host:port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

func (p *Proxy) port() int { return int(netip.MustParseAddrPort(p.Addr()).Port()) }

// URL returns rawURL with its host and port replaced by the proxy's. It returns
// "" if rawURL is not a URL.
func (p *Proxy) URL(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return ""
	}
	u.Host = p.Addr()
	return u.String()
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// Cut resets every open link, dropping what it has buffered. New links work.
func (p *Proxy) Cut() {
	p.update(func() {
		for l := range p.links {
			_ = l.client.SetLinger(0)
			_ = l.server.SetLinger(0)
			p.drop(l)
		}
	})
}

// Silence drops all traffic, on open links and new ones, and closes nothing:
// neither end even learns that the other has closed.
func (p *Proxy) Silence() {
	p.update(func() {
		p.silent = true
		for l := range p.links {
			l.silenced = true
		}
	})
}

// Restore ends Silence for new links. A relay that was silenced has lost bytes,
// so it stays silent until one of its ends closes it. Silence followed at once
// by Restore therefore silences just the links that are open.
func (p *Proxy) Restore() { p.update(func() { p.silent = false }) }

// Hold stops forwarding in one direction, losing nothing. Holding [ToClient]
// keeps a publisher's confirms back while its messages are stored.
func (p *Proxy) Hold(d Direction) { p.update(func() { p.held[d] = true }) }

// Release undoes Hold.
func (p *Proxy) Release(d Direction) { p.update(func() { p.held[d] = false }) }

// Refuse sets whether new links are reset at once. Open ones are left alone.
func (p *Proxy) Refuse(refuse bool) { p.update(func() { p.refusing = refuse }) }

// SetDelay adds to the round-trip time, half in each direction.
func (p *Proxy) SetDelay(roundTrip time.Duration) { p.delay.Store(int64(roundTrip / 2)) }

// Bytes is how much has been forwarded in one direction.
func (p *Proxy) Bytes(d Direction) int64 { return p.bytes[d].Load() }

// Accepted is how many connections clients have made, refused ones included.
func (p *Proxy) Accepted() int { return int(p.accepted.Load()) }

// Links is the number of open links.
func (p *Proxy) Links() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Close cuts all links, and returns when the proxy's goroutines have ended.
func (p *Proxy) Close() error {
	p.update(func() { p.closed = true })
	p.cancel()
	err := p.listener.Close()
	p.Cut()
	p.workers.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// drop closes a link. The caller holds the mutex, and broadcasts.
func (p *Proxy) drop(l *relay) {
	l.closed = true
	delete(p.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) serve(targets []string) {
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	p.workers.Go(func() {
		for {
			conn, err := p.listener.Accept()
			if err != nil {
				return
			}
			first := int(p.accepted.Add(1)-1) % len(targets)
			client, _ := conn.(*net.TCPConn)
			p.workers.Go(func() {
				if !p.connect(ctx, client, targets, first) {
					_ = client.SetLinger(0)
					_ = client.Close()
				}
			})
		}
	})
}

func (p *Proxy) connect(ctx context.Context, client *net.TCPConn, targets []string, first int) bool {
	p.mu.Lock()
	refusing := p.refusing
	p.mu.Unlock()
	if refusing {
		return false
	}
	l := &relay{client: client}
	for i := 0; l.server == nil; i++ {
		if i == len(targets) {
			return false
		}
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", targets[(first+i)%len(targets)]); err == nil {
			l.server, _ = conn.(*net.TCPConn)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.refusing {
		_ = l.server.Close()
		return false
	}
	l.silenced = p.silent
	p.links[l] = struct{}{}
	p.pump(l, ToServer, l.client, l.server)
	p.pump(l, ToClient, l.server, l.client)
	return true
}

// pump forwards one direction. The end of its input travels behind the data,
// and then closes the link.
func (p *Proxy) pump(l *relay, d Direction, from, to *net.TCPConn) {
	queue := make(chan segment, proxyQueue)
	p.workers.Go(func() {
		defer close(queue)
		buf := make([]byte, proxyRead)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			queue <- segment{bytes.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
		}
	})
	p.workers.Go(func() {
		for s := range queue {
			time.Sleep(time.Until(s.due))
			p.mu.Lock()
			for p.held[d] && !l.closed && !l.silenced {
				p.changed.Wait()
			}
			pass := !l.closed && !l.silenced
			p.mu.Unlock()
			if pass {
				// After a failed write, the other direction's read fails too.
				n, _ := to.Write(s.data)
				p.bytes[d].Add(int64(n))
			}
		}
		p.update(func() {
			for (p.silent || p.held[d]) && !l.closed {
				p.changed.Wait()
			}
			p.drop(l)
		})
	})
}
