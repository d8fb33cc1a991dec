package sim

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/pause"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/superstream"
)

var errDead = errors.New("the process is dead")

// process stands for one program with a cluster handle of its own. While it is paused, it
// is held at its sockets, and package pause keeps its timers from firing.
type process struct {
	workload.Process
	name       string
	world      *world
	stop, kill context.CancelFunc
	pauses     []pause.Span // of its timers

	mu      sync.Mutex
	dead    bool
	resumed chan struct{} // nil unless it is paused
	sockets map[net.Conn]struct{}
	// consumer is the one that a steady group's member is running.
	consumer atomic.Pointer[consumer.Consumer]
}

// process returns one that the schedule does nothing to, and that records nothing.
func (w *world) process(name string) *process {
	p := &process{name: name, world: w, sockets: map[net.Conn]struct{}{}}
	p.Config = superstream.Config{URLs: w.fake.URLs(), Dial: p.dial, Name: name, Logger: slog.New(tracer{p})}
	p.Life, p.kill = context.WithCancel(context.Background())
	p.Record, p.Store, p.Watch, p.Burst = func(ledger.Event) {}, store{&w.database, p}, p.consumer.Store, w.bursts
	return p
}

// recorded has the process's events go into the history, for as long as it lives.
func (p *process) recorded() *process {
	w := p.world
	p.Record = func(e ledger.Event) {
		if p.isDead() {
			return
		}
		if what, ok := traced[e.Kind]; ok {
			w.tracef("%s: %s partition %d at offset %d", p.name, what, e.Partition, e.Value)
		}
		if e.Kind == ledger.Lost && w.workload.Rewinds && w.withoutMajority(w.now()) {
			e.Kind = ledger.Died
		}
		w.record(e)
	}
	return p
}

var traced = map[ledger.Kind]string{ledger.Assigned: "assigned", ledger.Revoked: "revoked", ledger.Lost: "lost"}

// proceed waits while the process is paused, and fails if it is dead.
func (p *process) proceed() error {
	for {
		p.mu.Lock()
		dead, resumed := p.dead, p.resumed
		p.mu.Unlock()
		if dead {
			return errDead
		}
		if resumed == nil {
			return nil
		}
		<-resumed
	}
}

func (p *process) isDead() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dead
}

func (p *process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := p.proceed(); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return nil, errDead
	}
	conn, err := p.world.fake.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	p.sockets[conn] = struct{}{}
	return &socket{Conn: conn, p: p}, nil
}

func (p *process) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resumed = make(chan struct{})
}

func (p *process) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.resumed)
	p.resumed = nil
}

func (p *process) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.sockets {
		_ = conn.Close()
	}
}

func (p *process) die() {
	p.mu.Lock()
	p.dead = true
	p.mu.Unlock()
	p.cut()
	p.stop()
	p.kill()
}

// socket is a connection that stands still with its process.
type socket struct {
	net.Conn
	p      *process
	readBy time.Time // only the reading goroutine sets it
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.readBy = t
	return s.Conn.SetReadDeadline(t)
}

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if dead := s.p.proceed(); dead != nil {
		return 0, dead
	}
	if !s.readBy.IsZero() && time.Now().After(s.readBy) && rand.N(2) == 0 { // On waking, the deadline races with the input.
		return 0, os.ErrDeadlineExceeded
	}
	return n, err
}

func (s *socket) Write(b []byte) (int, error) {
	if err := s.p.proceed(); err != nil {
		return 0, err
	}
	return s.Conn.Write(b)
}

// Close does not wait, since its callers may hold locks.
func (s *socket) Close() error {
	s.p.mu.Lock()
	defer s.p.mu.Unlock()
	if s.p.resumed == nil {
		delete(s.p.sockets, s.Conn)
		return s.Conn.Close()
	}
	go func() {
		_ = s.p.proceed() // A dead process's sockets close too.
		_ = s.Close()
	}()
	return nil
}
