package broker

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

// socketBuffer is how much may wait in each direction before the sender is held up.
const socketBuffer = 1 << 20

var (
	errRefused = errors.New("connection refused")
	errReset   = errors.New("connection reset by peer")
)

// lane is one direction of a socket.
type lane struct {
	arrived   bytes.Buffer
	underWay  int       // bytes that the delay holds back
	lastDue   time.Time // nothing arrives before what was sent earlier
	inTransit int       // events
}

func (l *lane) size() int { return l.arrived.Len() + l.underWay }

// deadline wakes a blocked call when its time is up.
type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

// socket is the client's end of a connection.
type socket struct {
	c                  *conn
	changed            sync.Cond
	toBroker, toClient lane
	reading, writing   deadline
	closed             bool  // by the client
	ended              error // what a read gives once all is read
}

// Dial connects to a node. A frozen one accepts, as its kernel would.
func (b *Broker) Dial(i int) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed || b.nodes[i].state == down {
		return nil, errRefused
	}
	return b.accept(b.nodes[i]).socket, nil
}

// carry has data arrive after half of the node's delay, and then calls arrived.
func (s *socket) carry(l *lane, data []byte, arrived func()) {
	delay := s.c.node.delay / 2
	if delay <= 0 && l.inTransit == 0 {
		l.arrived.Write(data)
		arrived()
		return
	}
	due := time.Now().Add(delay)
	if due.Before(l.lastDue) {
		due = l.lastDue
	}
	data = bytes.Clone(data)
	l.underWay, l.inTransit, l.lastDue = l.underWay+len(data), l.inTransit+1, due
	s.c.b.at(due, func() {
		l.underWay, l.inTransit = l.underWay-len(data), l.inTransit-1
		if s.ended == nil {
			l.arrived.Write(data)
			arrived()
		}
	})
}

func (s *socket) end(err error) {
	if s.ended == nil {
		s.ended = err
	}
	s.changed.Broadcast()
}

func (s *socket) Read(p []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.reading.passed():
			return 0, os.ErrDeadlineExceeded
		case s.toClient.arrived.Len() > 0:
			wasFull := s.c.congested()
			n, err := s.toClient.arrived.Read(p)
			if wasFull {
				s.c.run()
			}
			return n, err
		case s.ended != nil:
			return 0, s.ended
		}
		s.changed.Wait()
	}
}

func (s *socket) Write(p []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for sent := 0; ; {
		room := max(socketBuffer, s.c.needs) - s.toBroker.size()
		switch {
		case s.closed:
			return sent, net.ErrClosed
		case sent == len(p):
			return sent, nil
		case s.ended != nil:
			return sent, io.ErrClosedPipe
		case s.writing.passed():
			return sent, os.ErrDeadlineExceeded
		case room <= 0:
			s.changed.Wait()
		default:
			part := p[sent:min(len(p), sent+room)]
			sent += len(part)
			s.carry(&s.toBroker, part, s.c.received)
		}
	}
}

// Close lets the broker read what was written before it.
func (s *socket) Close() error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.closed = true
	s.setDeadline(&s.reading, time.Time{})
	s.setDeadline(&s.writing, time.Time{})
	s.changed.Broadcast()
	s.carry(&s.toBroker, nil, func() {
		s.c.hungUp = true
		s.c.run()
	})
	return nil
}

func (s *socket) setDeadline(d *deadline, t time.Time) {
	d.at = t
	switch {
	case t.IsZero() || s.closed:
		if d.timer != nil {
			d.timer.Stop()
		}
	case d.timer == nil:
		d.timer = time.AfterFunc(time.Until(t), func() {
			s.changed.L.Lock()
			defer s.changed.L.Unlock()
			s.changed.Broadcast()
		})
	default:
		d.timer.Reset(time.Until(t))
	}
}

func (s *socket) SetDeadline(t time.Time) error      { return s.setDeadlines(t, &s.reading, &s.writing) }
func (s *socket) SetReadDeadline(t time.Time) error  { return s.setDeadlines(t, &s.reading) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writing) }

func (s *socket) setDeadlines(t time.Time, all ...*deadline) error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for _, d := range all {
		s.setDeadline(d, t)
	}
	return nil
}

func (s *socket) LocalAddr() net.Addr  { return Address{"client", s.c.id} }
func (s *socket) RemoteAddr() net.Addr { return s.c.node.Address }

// Network is that of a real node.
func (Address) Network() string { return "tcp" }

// String gives host:port.
func (a Address) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }
