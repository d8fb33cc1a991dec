package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// crew is a group's members in this process, each with connections of its own.
type crew struct {
	members []*consumer.Consumer
	handles []rig.Warren
	running errgroup.Group
	cancel  context.CancelFunc
}

// startCrew starts n members at one instant.
func startCrew(ctx context.Context, j rig.Job, n int) (*crew, error) {
	c := new(crew)
	ctx, c.cancel = context.WithCancel(ctx)
	for range n {
		w, err := rig.ConnectWarren(ctx, j, nil)
		if err != nil {
			return nil, errors.Join(err, c.stop())
		}
		c.handles = append(c.handles, w)
		member, err := consumer.New(w.Cluster, consumer.Config{Stream: j.Name, Group: "crew"})
		if err != nil {
			return nil, errors.Join(err, c.stop())
		}
		c.members = append(c.members, member)
	}
	for _, member := range c.members {
		c.running.Go(func() error {
			return member.Run(ctx, func(context.Context, *superstream.Delivery) error { return nil })
		})
	}
	return c, nil
}

func (c *crew) stop() error {
	c.cancel()
	err := c.running.Wait()
	for _, w := range c.handles {
		w.Close()
	}
	return err
}

// shares counts what each member owns, and says whether all are in the group everywhere.
func (c *crew) shares() (shares []int, connected bool) {
	connected = true
	for _, member := range c.members {
		n := 0
		for _, s := range member.Status() {
			connected = connected && s.Connected
			if s.Owned {
				n++
			}
		}
		shares = append(shares, n)
	}
	return shares, connected
}

// evens waits until every member has had its share for a while, and says how long
// it took to get there.
func (c *crew) evens(ctx context.Context, each int, limit time.Duration) (took time.Duration, shares []int) {
	const steady = 1500 * time.Millisecond
	began := time.Now()
	rig.Until(ctx, limit+steady, func() bool {
		var connected bool
		shares, connected = c.shares()
		if !connected || slices.ContainsFunc(shares, func(n int) bool { return n != each }) {
			took = time.Since(began)
		}
		return time.Since(began) > took+steady
	})
	return took, shares
}

// declare makes a super stream, which is deleted when the stage is struck.
func (g *groups) declare(ctx context.Context, partitions int) (*rig.Stage, error) {
	s := g.stage()
	w, err := rig.ConnectWarren(ctx, s.Job, nil)
	if err != nil {
		return nil, err
	}
	s.Cleanup(func(ctx context.Context) error {
		defer w.Close()
		return topology.Delete(ctx, w.Cluster, s.Name)
	})
	return s, topology.Declare(ctx, w.Cluster, topology.Spec{Name: s.Name, Partitions: partitions})
}

const evenLimit = 10 * time.Second

func (g *groups) evenStarts(ctx context.Context) (err error) {
	s, err := g.declare(ctx, 12)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Strike(ctx)) }()
	var (
		even    int
		longest time.Duration
	)
	for range g.starts {
		c, err := startCrew(ctx, s.Job, 6)
		if err != nil {
			return err
		}
		took, _ := c.evens(ctx, 2, evenLimit)
		longest = max(longest, took)
		if took <= evenLimit {
			even++
		}
		if err := c.stop(); err != nil {
			return err
		}
	}
	g.report(even == g.starts, "6 members start at one instant on 12 partitions: 2 each in %d of %d starts, after at most %.2f s (limit %v)", even, g.starts, longest.Seconds(), evenLimit)
	return nil
}

func (g *groups) evenAfterFaults(ctx context.Context) (err error) {
	s, err := g.declare(ctx, 12)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Strike(ctx)) }()
	c, err := startCrew(ctx, s.Job, 6)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.stop()) }()
	c.evens(ctx, 2, evenLimit)
	for _, n := range g.broker.Nodes() {
		n.Proxy().Cut()
	}
	took, shares := c.evens(ctx, 2, evenLimit)
	g.report(took <= evenLimit, "they reconnect at one instant: shares %v after %.2f s (limit %v)", shares, took.Seconds(), evenLimit)
	for _, n := range g.broker.Nodes() {
		if err := errors.Join(n.Stop(ctx), n.Start(ctx), rig.Sleep(ctx, time.Second)); err != nil {
			return err
		}
	}
	took, shares = c.evens(ctx, 2, evenLimit)
	g.report(took <= evenLimit, "the nodes restart in turn: shares %v after %.2f s (limit %v)", shares, took.Seconds(), evenLimit)
	return nil
}

// load is the part of a core that this process and the broker use over a while.
func (g *groups) load(ctx context.Context) (clients, broker float64, err error) {
	const while = 20 * time.Second
	// The broker times itself, so that starting the tool that asks is not counted.
	script := fmt.Sprintf(`timer:sleep(2000), {A, _} = statistics(runtime), timer:sleep(%d), {B, _} = statistics(runtime), B - A.`, while.Milliseconds())
	before, began := rig.CPUTime(), time.Now()
	out, err := g.broker.Node(0).Ctl(ctx, "rabbitmqctl", "eval", script)
	if err != nil {
		return 0, 0, err
	}
	clients = (rig.CPUTime() - before).Seconds() / time.Since(began).Seconds()
	ms, err := strconv.Atoi(strings.TrimSpace(out))
	return clients, float64(ms) / float64(while.Milliseconds()), err
}

func (g *groups) idle(ctx context.Context) (err error) {
	const limit = 0.03
	s, err := g.declare(ctx, 100)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Strike(ctx)) }()
	_, alone, err := g.load(ctx)
	if err != nil {
		return err
	}
	c, err := startCrew(ctx, s.Job, 10)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.stop()) }()
	if took, shares := c.evens(ctx, 10, time.Minute); took > time.Minute {
		return fmt.Errorf("the shares are %v", shares)
	}
	if err := rig.Sleep(ctx, 8*time.Second); err != nil { // Until the looks at a quiet stream are as far apart as they get.
		return err
	}
	before, err := g.entries(ctx)
	if err != nil {
		return err
	}
	clients, broker, err := g.load(ctx)
	if err != nil {
		return err
	}
	after, err := g.entries(ctx)
	g.report(clients < limit && broker-alone < limit && after == before, "10 idle members on 100 partitions: %.1f%% of a core in the clients, %.1f%% in the broker beyond its own %.1f%% (limit 3%%); %d stores",
		100*clients, 100*(broker-alone), 100*alone, after-before)
	return err
}

// entries counts the offsets that all of the node's streams have used.
func (g *groups) entries(ctx context.Context) (int, error) {
	out, err := g.broker.Node(0).Ctl(ctx, "rabbitmqctl", "eval", `lists:sum([maps:get(last_chunk_id, osiris:get_stats(amqqueue:get_pid(Q))) || Q <- rabbit_amqqueue:list()]).`)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(out))
}
