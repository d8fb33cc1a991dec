package sim

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// ErrDead is what a process that has died gets for all that it tries.
var ErrDead = errors.New("the process is dead")

// Process stands for one program with a cluster handle of its own.
//
// Goroutines cannot be stopped from outside, so a paused process is held at its
// sockets and wherever its workload calls Proceed. Its timers still fire.
type Process struct {
	Name string
	// Member is its number in the schedule, or -1.
	Member int

	world *World
	stop  context.CancelFunc

	mu      sync.Mutex
	dead    bool
	resumed chan struct{} // nil unless it is paused
	sockets map[net.Conn]struct{}
}

// Proceed waits while the process is paused, and fails if it is dead. A workload calls
// it before anything that the process does to the outside.
func (p *Process) Proceed() error {
	for {
		p.mu.Lock()
		dead, resumed := p.dead, p.resumed
		p.mu.Unlock()
		if dead {
			return ErrDead
		}
		if resumed == nil {
			return nil
		}
		<-resumed
	}
}

// Dead reports whether the process has died.
func (p *Process) Dead() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dead
}

// Connect gives the process a handle, trying until ctx ends. The caller closes it.
func (p *Process) Connect(ctx context.Context, hooks superstream.Hooks) (*superstream.Cluster, error) {
	cfg := superstream.Config{URLs: p.world.Fake.URLs(), Dial: p.dial, Name: p.Name, Hooks: hooks, Logger: slog.New(tracer{p})}
	for {
		cluster, err := superstream.Connect(ctx, cfg)
		if err == nil || !retry.Sleep(ctx, 200*time.Millisecond) {
			return cluster, err
		}
	}
}

func (p *Process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := p.Proceed(); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return nil, ErrDead
	}
	conn, err := p.world.Fake.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	p.sockets[conn] = struct{}{}
	return socket{conn, p}, nil
}

func (p *Process) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resumed = make(chan struct{})
}

func (p *Process) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.resumed)
	p.resumed = nil
}

func (p *Process) die() {
	p.mu.Lock()
	p.dead = true
	for conn := range p.sockets {
		_ = conn.Close()
	}
	p.mu.Unlock()
	p.stop()
}

// socket is a connection that stands still with its process.
type socket struct {
	net.Conn
	p *Process
}

func (s socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if dead := s.p.Proceed(); dead != nil {
		return 0, dead
	}
	return n, err
}

func (s socket) Write(b []byte) (int, error) {
	if err := s.p.Proceed(); err != nil {
		return 0, err
	}
	return s.Conn.Write(b)
}

// Close does not wait, since its callers may hold locks.
func (s socket) Close() error {
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	if s.p.resumed == nil {
		delete(s.p.sockets, s.Conn)
		return s.Conn.Close()
	}
	go func() {
		_ = s.p.Proceed() // A dead process's sockets close too.
		_ = s.Close()
	}()
	return nil
}
