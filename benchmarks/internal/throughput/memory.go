package throughput

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/superstream"
)

const (
	handlerStall = time.Minute
	brokerStall  = 30 * time.Second
	// producerBudget is the default of producer.Config.BufferBytes.
	producerBudget = 16 << 20
)

func init() {
	add := func(s *Scenario, run work, targets ...target) {
		s.Suites, s.runs, s.contenders = []string{"memory"}, 1, []contender{{rig.NameWarren, run}}
		register(s.aiming(targets...))
	}
	few, many := usual, usual
	few.messages, many.messages = 1_000_000, 10_000_000
	add(few.publishing("memory/publish/messages=1M"), connected(few.publish), withinFourTimes(producerBudget))
	add(many.publishing("memory/publish/messages=10M"), connected(many.publish), withinFourTimes(producerBudget), flatFrom("memory/publish/messages=1M"))
	add(few.consuming("memory/consume/messages=1M"), connected(few.consume), withinFourTimes(heapBudget))
	add(many.consuming("memory/consume/messages=10M"), connected(many.consume), withinFourTimes(heapBudget), flatFrom("memory/consume/messages=1M"))
	// Ten million bodies of 100 bytes are a backlog of 1 GB.
	add(many.consuming("memory/stalled-handler"), many.stalledHandler, withinFourTimes(heapBudget))
	add(many.publishing("memory/stalled-broker"), many.stalledBroker, withinFourTimes(producerBudget))
}

func scaledTime(j rig.Job, d time.Duration) time.Duration { return time.Duration(float64(d) * j.Scale) }

// stalledHandler blocks on each partition's first message, and then reads the
// whole backlog. It fails if a connection is lost meanwhile.
func (l load) stalledHandler(ctx context.Context, j rig.Job, m *meter) error {
	var lost atomic.Pointer[error]
	c, err := rig.ConnectWarren(ctx, j, func(cfg *superstream.Config) {
		cfg.Hooks.Disconnected = func(e superstream.ConnectionEvent) {
			if e.Err != nil {
				lost.CompareAndSwap(nil, &e.Err)
			}
		}
	})
	if err != nil {
		return err
	}
	defer c.Close()
	stall, cancel := context.WithTimeout(ctx, scaledTime(j, handlerStall))
	defer cancel()
	err = l.readOnce(ctx, c, j, m, func() { <-stall.Done() })
	if cause := lost.Load(); cause != nil {
		err = errors.Join(err, fmt.Errorf("a connection was lost: %w", *cause))
	}
	return err
}

// stalledBroker publishes while, for a time, no socket takes a byte.
func (l load) stalledBroker(ctx context.Context, j rig.Job, m *meter) error {
	var gate sync.RWMutex
	c, err := rig.ConnectWarren(ctx, j, func(cfg *superstream.Config) {
		// Long enough that the stall is sat out, not recovered from.
		cfg.Timeout, cfg.Heartbeat = 2*brokerStall, 2*brokerStall
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return gatedConn{conn, &gate}, nil
		}
		var once sync.Once
		cfg.Hooks.Confirmed = func(superstream.ConfirmEvent) {
			once.Do(func() {
				go func() {
					gate.Lock()
					time.AfterFunc(scaledTime(j, brokerStall), gate.Unlock)
				}()
			})
		}
	})
	if err != nil {
		return err
	}
	defer c.Close()
	return l.publish(ctx, c, j, m)
}

type gatedConn struct {
	net.Conn
	gate *sync.RWMutex
}

func (c gatedConn) Write(p []byte) (int, error) {
	c.gate.RLock()
	defer c.gate.RUnlock()
	return c.Conn.Write(p)
}
