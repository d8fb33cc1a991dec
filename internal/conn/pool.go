package conn

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// balancerTries bounds the connections made through a load balancer in the
// hope of reaching one node. With 5 nodes picked at random, all miss once in 7,500.
const balancerTries = 40

const (
	closeHookTime = 500 * time.Millisecond
	maxCloseHooks = 1024
)

// closeHook is what [Pool.BeforeClose] was given.
type closeHook struct {
	key string
	run func(context.Context)
}

// Pool holds all of a cluster handle's connections and goroutines.
type Pool struct {
	// Ballast is shared by the handle's consumers, so that it outlasts their runs and terms.
	Ballast bufpool.Ballast

	cfg    Config
	ctx    context.Context
	cancel context.CancelCauseFunc
	wg     sync.WaitGroup
	tokens tokenCache

	loggedIn atomic.Bool // some connection has

	mu      sync.Mutex
	conns   map[target][]*Conn
	dials   map[target]*dial
	entries []target // where control connections can go, the last that worked first
	lookup  *lookup  // the batch that is gathering
	looking bool     // a goroutine is working through batches

	unanswered time.Time                 // when it began the one that is under way
	known      map[string]wire.Placement // by stream

	redialling map[string]bool // the addresses that hurry is dialling
	closeHooks []closeHook     // oldest first
}

// target is a kind of connection to one place.
type target struct {
	addr string
	seed bool // addr is to be dialled as it is; otherwise it is a node's advertised one
	role Role
	slot int // which of a node's readerSlots
}

// dial is a connection attempt, which all who need it share.
type dial struct {
	done chan struct{}
	err  error
}

// Connect returns a pool that has logged in through one of the seeds, unless it is lazy.
func Connect(ctx context.Context, cfg Config) (*Pool, error) {
	cfg.began = time.Now()
	p := &Pool{
		cfg: cfg, conns: map[target][]*Conn{}, dials: map[target]*dial{}, redialling: map[string]bool{},
		known: map[string]wire.Placement{},
	}
	p.tokens = tokenCache{lock: semaphore.NewWeighted(1), backoff: retry.Backoff{First: minRenewal, Max: maxRenewal}}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	for _, seed := range cfg.Seeds {
		p.entries = append(p.entries, target{addr: seed, seed: true, role: Control})
	}
	if !cfg.Lazy {
		if _, err := p.Control(ctx); err != nil {
			p.Close()
			return nil, err
		}
	}
	p.Go(p.watch)
	return p, nil
}

// Context ends when the pool closes.
func (p *Pool) Context() context.Context { return p.ctx }

// Log is the cluster's logger.
func (p *Pool) Log() *slog.Logger { return p.cfg.Log }

// Timeout bounds one connection attempt or request.
func (p *Pool) Timeout() time.Duration { return p.cfg.Timeout }

// Go runs f on a goroutine that Close waits for, unless the pool is closed.
func (p *Pool) Go(f func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.goLocked(f)
}

func (p *Pool) goLocked(f func()) bool {
	if p.ctx.Err() != nil {
		return false
	}
	p.wg.Go(f)
	return true
}

// BeforeClose has Close call f while the connections still work, for at most closeHookTime.
// Of the functions that are given one key, it calls the last, and only for the latest
// maxCloseHooks keys. So nothing may depend on the call.
func (p *Pool) BeforeClose(key string, f func(context.Context)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeHooks = slices.DeleteFunc(p.closeHooks, func(h closeHook) bool { return h.key == key })
	p.closeHooks = slices.Delete(p.closeHooks, 0, max(len(p.closeHooks)+1-maxCloseHooks, 0))
	p.closeHooks = append(p.closeHooks, closeHook{key, f})
}

// Close ends every connection and goroutine, and waits for them.
func (p *Pool) Close() {
	ctx, cancel := context.WithTimeout(p.ctx, closeHookTime)
	defer cancel()
	var hooks sync.WaitGroup
	p.mu.Lock()
	for _, h := range p.closeHooks {
		hooks.Go(func() { h.run(ctx) })
	}
	p.closeHooks = nil
	p.mu.Unlock()
	hooks.Wait()

	p.mu.Lock()
	p.cancel(errPoolClosed)
	for _, conns := range p.conns {
		for _, c := range conns {
			c.evict("", errPoolClosed)
			c.shutdown()
		}
	}
	p.mu.Unlock()
	p.wg.Wait()
}

// follow reports c's life to the hooks, and keeps it logged in.
func (p *Pool) follow(c *Conn) {
	p.cfg.Log.Debug("connected", "node", c.addr, "role", c.role)
	p.cfg.Connected(c.addr, c.role)
	p.renew(c)
	<-c.ctx.Done()
	var err error
	if !c.leaving.Load() {
		err = context.Cause(c.ctx)
		p.cfg.Log.Warn("disconnected", "node", c.addr, "role", c.role, "error", err)
	}
	p.cfg.Disconnected(c.addr, c.role, err)
}

// acquire calls take, with the lock held, on each usable connection to t until
// it accepts one, and dials when it accepts none.
func (p *Pool) acquire(ctx context.Context, t target, take func(*Conn) bool) error {
	for {
		p.mu.Lock()
		if slices.ContainsFunc(p.conns[t], func(c *Conn) bool { return c.usable() && take(c) }) {
			p.mu.Unlock()
			return nil
		}
		d := p.dials[t]
		if d == nil {
			d = &dial{done: make(chan struct{})}
			if !p.goLocked(func() { p.finishDial(t, d) }) {
				p.mu.Unlock()
				return errPoolClosed
			}
			p.dials[t] = d
		}
		p.mu.Unlock()
		select {
		case <-d.done:
			if d.err != nil {
				return d.err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (p *Pool) finishDial(t target, d *dial) {
	c, err := p.dialTarget(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		if err == nil {
			c.shutdown()
		}
		err = errPoolClosed
	}
	if d.err = err; err == nil {
		c.born = c.clock()
		p.conns[t] = append(slices.DeleteFunc(p.conns[t], (*Conn).ended), c)
	}
	delete(p.dials, t)
	close(d.done)
}

func (p *Pool) dialTarget(t target) (*Conn, error) {
	switch {
	case t.seed:
		return p.dial(t.addr, t.role)
	case p.cfg.LoadBalancer:
		return p.dialBalanced(t)
	}
	c, err := p.dial(p.cfg.MapAddress(t.addr), t.role)
	if errs.Retryable(err) {
		err = unreachable(t.addr, err)
	}
	return c, err
}

func unreachable(node string, err error) error {
	return fmt.Errorf("the broker advertises node %s, which cannot be reached: %w "+
		"(if the node is up, correct its stream.advertised_host and stream.advertised_port, or use address mapping or load balancer mode)", node, err)
}

// dialBalanced connects through the seeds until it lands on the wanted node.
func (p *Pool) dialBalanced(t target) (*Conn, error) {
	var (
		reached []string
		failed  int
	)
	for try := range balancerTries {
		c, err := p.dial(p.cfg.Seeds[try%len(p.cfg.Seeds)], t.role)
		if err != nil {
			// A balancer may keep picking a dead node for a while, but not that often.
			failed++
			if !errs.Retryable(err) || failed > balancerTries/2 {
				return nil, fmt.Errorf("reach node %s through the load balancer: %w", t.addr, err)
			}
			continue
		}
		if c.node == t.addr {
			return c, nil
		}
		c.shutdown()
		if !slices.Contains(reached, c.node) {
			reached = append(reached, c.node)
		}
	}
	return nil, errs.Errorf(errs.ErrUnavailable, "the load balancer did not pick node %s in %d tries, only %q: add the node to the balancer",
		t.addr, balancerTries, reached)
}
