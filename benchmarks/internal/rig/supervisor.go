package rig

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// livenessLimit is how long a producer may hold messages without one
	// confirm before it counts as dead.
	livenessLimit = 30 * time.Second
	restartDelay  = time.Second
	// supervisedBacklog is the length of the peer's own queue.
	supervisedBacklog = 10_000
)

// supervisor replaces a sender that has given up or hangs, as a service's
// supervisor would, and gives the new one all that is not confirmed.
type supervisor struct {
	start    func() (Sender, error)
	liveness time.Duration

	mu       sync.Mutex
	pending  map[int]supervised // by number, until confirmed
	accepted int
	progress time.Time     // of the last confirm or start, or when pending stopped being empty
	more     chan struct{} // closed, and replaced, when a message is accepted
}

type supervised struct {
	key  string
	body []byte
	done func(partition string, err error)
}

// supervise runs until ctx ends.
func supervise(ctx context.Context, liveness time.Duration, start func() (Sender, error)) (Sender, error) {
	first, err := start()
	if err != nil {
		return nil, err
	}
	s := &supervisor{start: start, liveness: liveness, pending: map[int]supervised{}, more: make(chan struct{})}
	go s.run(ctx, first)
	return s, nil
}

func (s *supervisor) run(ctx context.Context, sender Sender) {
	for ctx.Err() == nil {
		life, kill := context.WithCancel(ctx)
		s.mu.Lock()
		s.progress = time.Now()
		s.mu.Unlock()
		go func(sender Sender) { // A sender that hangs keeps this goroutine.
			defer kill()
			s.feed(life, sender)
		}(sender)
		for Sleep(life, s.liveness/100) == nil && !s.stalled() {
		}
		kill()
		sender = nil
	}
}

func (s *supervisor) stalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending) > 0 && time.Since(s.progress) > s.liveness
}

// feed gives a sender, or a new one if that is nil, each pending message in
// order. It returns when the sender fails.
func (s *supervisor) feed(ctx context.Context, sender Sender) {
	if sender == nil {
		var err error
		sender, err = s.start()
		if err != nil {
			_ = Sleep(ctx, restartDelay) // The next life tries again.
			return
		}
	}
	s.mu.Lock()
	next := slices.Min(append(slices.Collect(maps.Keys(s.pending)), s.accepted))
	s.mu.Unlock()
	for ctx.Err() == nil {
		s.mu.Lock()
		number, more, caughtUp := next, s.more, next == s.accepted
		m, unconfirmed := s.pending[number]
		s.mu.Unlock()
		if caughtUp {
			select {
			case <-more:
			case <-ctx.Done():
			}
			continue
		}
		next++
		if unconfirmed && sender.Send(ctx, m.key, m.body, func(partition string, err error) { s.settle(number, partition, err) }) != nil {
			return
		}
	}
}

// settle takes a message's first confirm. One that failed stays for the next life.
func (s *supervisor) settle(number int, partition string, err error) {
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.pending[number]
	delete(s.pending, number)
	s.progress = time.Now()
	if m.done != nil {
		m.done(partition, nil)
	}
}

// await returns once at most n messages are pending.
func (s *supervisor) await(ctx context.Context, n int) error {
	for {
		s.mu.Lock()
		pending := len(s.pending)
		s.mu.Unlock()
		if pending <= n {
			return nil
		}
		if err := Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}

func (s *supervisor) Send(ctx context.Context, key string, body []byte, done func(string, error)) error {
	if err := s.await(ctx, supervisedBacklog); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 {
		s.progress = time.Now()
	}
	s.pending[s.accepted] = supervised{key, body, done}
	s.accepted++
	close(s.more)
	s.more = make(chan struct{})
	return nil
}

func (s *supervisor) Flush(ctx context.Context) error { return s.await(ctx, 0) }
