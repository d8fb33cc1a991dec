package shovel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/queue"
)

// Two consumers of one queue would move its messages out of order. So replicas of a shovel take
// turns, under a lock, and the one that has it waits until the broker has dropped its predecessor.

// killedPatience is how long a broker gets to notice that a process was killed.
const killedPatience = time.Second

var errNotAlone = errors.New("another consumer has come first")

// peers is how many other consumers each source queue had when it was last read.
type peers struct {
	mu     sync.Mutex
	counts map[string]int
}

func (p *peers) get(name string) (count int, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	count, known = p.counts[name]
	return count, known
}

func (p *peers) set(name string, count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts = with(p.counts, name, count)
}

func (p *peers) forget(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.counts, name)
}

// quiet is a connection for looking, which the user's hooks and log do not hear of.
func quiet(conn queue.Connection) queue.Connection {
	conn.Hooks, conn.Logger, conn.NoRecovery = queue.ConnectionHooks{}, slog.New(slog.DiscardHandler), true
	return conn
}

// whenActive calls read once no other replica reads the sources. Replicas are those that
// have the same role. An account that may not take the lock goes on without it.
func (s *session) whenActive(ctx context.Context, conn queue.Connection, sources []queue.Source, role string, read func() error) error {
	defer s.track.standBy(false)
	for pause := (retry.Backoff{First: 50 * time.Millisecond, Max: time.Second}); ; {
		unlock, err := s.lock(ctx, quiet(conn), sources, role)
		refusal, refused := errors.AsType[*amqp.Error](err)
		switch {
		case ctx.Err() != nil && err != nil:
			return nil
		case err == nil:
			defer unlock()
			return read()
		case refused && refusal.Code == amqp.ResourceLocked:
		case !errors.Is(err, amqpconn.ErrDial) && (errors.Is(err, queue.ErrAccessRefused) || errors.Is(err, queue.ErrConflict)):
			s.track.log.Info("cannot take the lock that keeps replicas apart", "error", err)
			s.unlocked = true
			return read()
		default:
			return err
		}
		s.track.standBy(true)
		for _, source := range sources {
			if info, err := queue.Inspect(ctx, quiet(conn), source.Queue); err == nil {
				most, _ := s.peers.get(source.Queue)
				s.peers.set(source.Queue, max(most, info.Consumers-1))
			}
		}
		pause.Wait(ctx)
	}
}

// lock holds an exclusive queue for each source, which the broker deletes with its connection.
// If that is lost, the session ends.
func (s *session) lock(ctx context.Context, conn queue.Connection, sources []queue.Source, role string) (unlock func(), err error) {
	var names []string
	for _, source := range sources {
		if source.Queue != "" {
			sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", source.Queue, role))
			names = append(names, fmt.Sprintf("warren.shovel.lock.%x", sum[:8]))
		}
	}
	if len(names) == 0 {
		return func() {}, nil
	}
	slices.Sort(names)
	cfg, locked := queue.ReaderConfig{Connection: conn}, make(chan struct{})
	for _, name := range names {
		cfg.Sources = append(cfg.Sources, queue.Source{Queue: name, Declare: queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: name, Exclusive: true}}}})
	}
	cfg.Hooks.Subscribed = func(name string) {
		if name == names[len(names)-1] {
			close(locked)
		}
	}
	holder, err := queue.NewReader(cfg)
	if err != nil {
		return nil, finalError{err}
	}
	holding, release := context.WithCancel(context.WithoutCancel(ctx)) // It outlasts the drain.
	ended := make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = holder.Run(holding, func(context.Context, *queue.Delivery) error { return nil })
		select {
		case <-locked:
			if failure != nil {
				s.end(fmt.Errorf("source: %w", failure))
			}
		default:
		}
	}()
	unlock = func() {
		release()
		<-ended
	}
	select {
	case <-locked:
		return unlock, nil
	case <-ended:
		err = failure
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	unlock()
	return nil, err
}

// awaitPredecessor waits until the broker has dropped the former consumer of a queue, be it
// this shovel's or a replica's. Until then that one holds the oldest messages. It can be told
// from the queue's other consumers only by their number, so the wait has a limit; but not for
// an ingestion that has no lock, which takes any other consumer for a replica.
func (s *session) awaitPredecessor(ctx context.Context, conn queue.Connection, name string) error {
	others, known := s.peers.get(name)
	patience, forever := killedPatience, s.sole && s.unlocked
	if known || s.sole {
		patience = amqpconn.HoldTime(conn.Heartbeat)
	}
	if forever {
		others = 0
	}
	pause := retry.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for began := time.Now(); ; {
		info, err := queue.Inspect(ctx, quiet(conn), name)
		if queue.Retryable(err) {
			return err
		} else if err != nil && known {
			return nil // It is the reader's to mend or report.
		}
		if info.Consumers <= others || time.Since(began) > patience && !forever || !pause.Wait(ctx) {
			s.peers.set(name, info.Consumers)
			return nil
		}
		if time.Since(began) > killedPatience {
			s.track.standBy(true)
		}
	}
}

// watchPeers returns a reader's hook that keeps count of the peers. It stops the reader before
// its first delivery if there are more than awaitPredecessor saw: a replica may have come at the
// same moment, and a quorum queue that is electing a leader counts no consumers.
func (s *session) watchPeers(stop context.CancelCauseFunc, user func(string, int)) func(string, int) {
	var met sync.Map
	wary := s.sole || s.track.everRan()
	return func(name string, others int) {
		expected, _ := s.peers.get(name)
		if _, again := met.LoadOrStore(name, true); !again && wary && others > expected {
			stop(errNotAlone)
			return
		}
		s.peers.set(name, others)
		if user != nil {
			user(name, others)
		}
	}
}
