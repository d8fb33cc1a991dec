package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/rig/ledger"
)

const (
	// routeRate is how many messages a second each route moves during the faults.
	routeRate = 100
	// crashesPerFault is the length of the crash loop that follows each fault.
	crashesPerFault = 4
	// hangLimit is how long a route may stand still once a fault is mended.
	hangLimit = 90 * time.Second
)

// A route is a way in which Warren moves messages from one store to another.
type route struct {
	name     string
	from, to store
	move     func(context.Context, rig.Job, *pacer) error
	// once says that the route promises to store no message twice.
	once bool
}

var routes = []route{
	{"queue to stream", limitedQueue, superStream, shovelQueueToStream, false},
	{"stream to queue", superStream, unlimitedQueue, shovelStreamToQueue, false},
	{"queue to queue", unlimitedQueue, unlimitedQueue, shovelQueueToQueue, false},
	{"ingestion", unlimitedQueue, superStream, ingestOnce, true},
	{"pgoffsets", superStream, table, storeInPostgres, true},
}

// routeOutcome is what became of one route's messages.
type routeOutcome struct {
	Route string `json:"route"`
	ledger.Tally
	Crashes int `json:"crashes"`
	// Failures are hangs, processes that failed, and promises that were broken.
	Failures []string `json:"failures"`
}

// A convoy has every route at work on one cluster.
type convoy struct {
	*rig.Stage
	movers []*mover
	// amqp holds a proxy in front of each node's AMQP port.
	amqp     map[*brokertest.Node]*brokertest.Proxy
	messages int
	faults   int
}

// A mover keeps a route's worker process.
type mover struct {
	route
	job     rig.Job
	outcome routeOutcome
	process *process
	failure error        // of the process, once it is done
	moved   atomic.Int64 // when the process last took a message
	left    atomic.Int64 // messages that the source holds at least
}

// Write takes the worker's signs of progress: a byte for each message.
func (m *mover) Write(p []byte) (int, error) {
	m.moved.Store(time.Now().UnixNano())
	m.left.Add(-int64(len(p)))
	return len(p), nil
}

// start fills each route's source, and sets its worker going.
func (c *convoy) start(ctx context.Context) (err error) {
	c.amqp = map[*brokertest.Node]*brokertest.Proxy{}
	for _, n := range c.Broker.Nodes() {
		u, _ := url.Parse(n.AMQPURL())
		proxy, err := brokertest.NewProxy(u.Host)
		if err != nil {
			return err
		}
		c.Cleanup(func(context.Context) error { return proxy.Close() })
		c.amqp[n], c.AMQPURLs = proxy, append(c.AMQPURLs, proxy.URL(n.AMQPURL()))
	}
	var stop func()
	c.Database, stop, err = rig.StartPostgres(ctx)
	if err != nil {
		return err
	}
	c.Cleanup(func(context.Context) error {
		for _, m := range c.movers {
			m.crash()
		}
		stop()
		return nil
	})
	for i, r := range routes {
		m := &mover{route: r, job: c.Job, outcome: routeOutcome{Route: r.name}}
		first := i % len(c.AMQPURLs) // So that every node has its share.
		m.job.Role, m.job.Member, m.job.Rate, m.job.Name = "route", i, routeRate, fmt.Sprint("route", i)
		m.job.AMQPURLs = slices.Concat(c.AMQPURLs[first:], c.AMQPURLs[:first])
		m.left.Store(int64(c.messages))
		c.movers = append(c.movers, m)
	}
	return c.each(func(m *mover) error {
		if err := errors.Join(m.from.create(ctx, m.job, source(m.job)), m.to.create(ctx, m.job, destination(m.job))); err != nil {
			return err
		}
		if err := m.from.fill(ctx, m.job, c.messages); err != nil {
			return err
		}
		return m.start(ctx)
	})
}

func (c *convoy) each(f func(*mover) error) error {
	var group errgroup.Group
	for _, m := range c.movers {
		group.Go(func() error {
			if err := f(m); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// afterFault sees every route resume by itself, puts its process through a crash
// loop, and then crashes PostgreSQL under the last one.
func (c *convoy) afterFault(ctx context.Context, fault string) error {
	c.faults++
	return c.each(func(m *mover) error {
		m.awaitProgress(ctx, fault)
		for range crashesPerFault {
			m.outcome.Crashes++
			m.crash()
			if err := errors.Join(m.start(ctx), rig.Sleep(ctx, rand.N(200*time.Millisecond))); err != nil {
				return err
			}
		}
		if m.to == table {
			if err := crashPostgres(ctx, c.Database); err != nil {
				return err
			}
			m.awaitProgress(ctx, "a crash of PostgreSQL")
		}
		return nil
	})
}

// start returns when the new process is at work.
func (m *mover) start(ctx context.Context) (err error) {
	m.failure = nil
	m.process, err = startProcess(ctx, m.job, m, func(err error, killed bool) {
		if !killed {
			m.failure = err
		}
	})
	if err == nil && m.job.Rate > 0 {
		m.awaitProgress(ctx, "a start")
	}
	return err
}

func (m *mover) crash() {
	if m.process == nil {
		return
	}
	m.process.kill()
	<-m.process.done
	if m.failure != nil {
		m.fail("its process failed: %v", m.failure)
	}
	m.process = nil
}

func (m *mover) fail(format string, args ...any) {
	m.outcome.Failures = append(m.outcome.Failures, fmt.Sprintf(format, args...))
}

func (m *mover) ended() bool {
	select {
	case <-m.process.done:
		return true
	default:
		return false
	}
}

// awaitProgress waits for a message to be taken, unless the source may be empty.
func (m *mover) awaitProgress(ctx context.Context, after string) {
	since := time.Now().UnixNano()
	if !rig.Until(ctx, hangLimit, func() bool { return m.moved.Load() > since || m.left.Load() <= 0 || m.ended() }) {
		m.fail("it hangs after %s", after)
	}
}

// conclude has each route move the rest at full speed, and judges.
func (c *convoy) conclude(ctx context.Context) (outcomes []routeOutcome, err error) {
	err = c.each(func(m *mover) error {
		m.process.finish(fault.DrainTime)
		m.crash()
		m.job.Rate = 0
		if err := m.start(ctx); err != nil {
			return err
		}
		for !m.ended() && len(m.outcome.Failures) == 0 && ctx.Err() == nil {
			m.left.Store(int64(c.messages))
			m.awaitProgress(ctx, "the last start")
		}
		m.process.finish(fault.DrainTime)
		m.crash()
		numbers, err := m.to.read(ctx, m.job)
		m.judge(ledger.Count(numbers, c.messages, routeKeys), c.faults)
		return err
	})
	for _, m := range c.movers {
		outcomes = append(outcomes, m.outcome)
	}
	return outcomes, err
}

func (m *mover) judge(t ledger.Tally, faults int) {
	m.outcome.Tally = t
	// To keep its neighbours from a delivery limit, the message that is in hand at a
	// crash may be put behind them.
	mayBeLate := 0
	if m.from == limitedQueue {
		mayBeLate = m.outcome.Crashes + faults
	}
	if t.Lost > 0 || t.OutOfOrder > mayBeLate || (m.once && t.Repeated > 0) {
		m.fail("it broke its promise")
	}
}
