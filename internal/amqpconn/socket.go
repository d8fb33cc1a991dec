package amqpconn

import (
	"bufio"
	"context"
	"net"
	"sync"
)

const (
	readBufferSize = 64 << 10
	// writeLimit is the backlog at which waitWritable starts to wait.
	writeLimit = 1 << 20
)

// socket is a connection whose Write never blocks: a goroutine sends whatever
// has gathered since its last system call.
//
// amqp091-go writes while it holds its locks and ignores contexts, so a broker
// that stops reading would hang every call on the connection. It also makes a
// system call per message. Publishers bound the backlog by calling waitWritable
// first; all other frames are small and are bounded by what the broker sends.
type socket struct {
	net.Conn
	reader *bufio.Reader
	wake   chan struct{}
	closed chan struct{}
	once   sync.Once

	mu      sync.Mutex
	backlog []byte
	taken   chan struct{} // if not nil, closed when the backlog is next taken
	err     error
}

func newSocket(conn net.Conn) *socket {
	return &socket{
		Conn: conn, reader: bufio.NewReaderSize(conn, readBufferSize),
		wake: make(chan struct{}, 1), closed: make(chan struct{}),
	}
}

func (s *socket) Read(p []byte) (int, error) { return s.reader.Read(p) }

// Write discards p once the socket has failed, and leaves it to Read to say so.
// After a failed write amqp091-go would shut down on a new goroutine, and close
// the listeners that its reading goroutine may still be sending to.
func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return len(p), nil
	}
	if len(s.backlog) == 0 {
		Signal(s.wake)
	}
	s.backlog = append(s.backlog, p...)
	return len(p), nil
}

func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	return nil
}

func (s *socket) fail(err error) {
	s.once.Do(func() {
		s.mu.Lock()
		s.err = err
		s.mu.Unlock()
		close(s.closed)
		_ = s.Conn.Close()
	})
}

func (s *socket) writeLoop() {
	var out []byte
	for {
		select {
		case <-s.wake:
		case <-s.closed:
			return
		}
		if cap(out) > 4*writeLimit {
			out = nil
		}
		s.mu.Lock()
		out, s.backlog = s.backlog, out[:0]
		if s.taken != nil {
			close(s.taken)
			s.taken = nil
		}
		s.mu.Unlock()
		if _, err := s.Conn.Write(out); err != nil {
			s.fail(err)
			return
		}
	}
}

// full returns nil while there is room to write, and otherwise a channel that
// is closed when there may be.
func (s *socket) full() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) < writeLimit || s.err != nil {
		return nil
	}
	if s.taken == nil {
		s.taken = make(chan struct{})
	}
	return s.taken
}

func (s *socket) waitWritable(ctx context.Context) error {
	for taken := s.full(); taken != nil; taken = s.full() {
		select {
		case <-taken:
		case <-s.closed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
