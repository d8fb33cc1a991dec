package fakecluster

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/warren/warren/fakecluster/internal/broker"
)

// loopback carries TCP connections to the nodes.
type loopback struct {
	listeners []net.Listener // one for each node, or none
	stop      context.CancelFunc
	wg        sync.WaitGroup
}

func (l *loopback) listen() (broker.Address, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return broker.Address{}, err
	}
	l.listeners = append(l.listeners, listener)
	at := listener.Addr().(*net.TCPAddr)
	return broker.Address{Host: at.IP.String(), Port: at.Port}, nil
}

func (l *loopback) serve(b *broker.Broker) {
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	for node, listener := range l.listeners {
		l.wg.Go(func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				l.wg.Go(func() { l.relay(ctx, client, b, node) })
			}
		})
	}
}

// relay copies both ways until either end closes. A killed node keeps its port, and
// closes what it accepts.
func (l *loopback) relay(ctx context.Context, client net.Conn, b *broker.Broker, node int) {
	defer client.Close()
	server, err := b.Dial(node)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	l.wg.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // Any error is the end of the connection.
	})
	_, _ = io.Copy(client, server)
}

func (l *loopback) close() {
	for _, listener := range l.listeners {
		_ = listener.Close()
	}
	if l.stop != nil {
		l.stop()
	}
	l.wg.Wait()
}
