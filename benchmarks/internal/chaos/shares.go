package chaos

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const (
	evenLimit = 10 * time.Second
	crewRate  = 1000
	// pauseLimit is the longest that a partition goes unhandled at that rate, if it does not pause.
	pauseLimit = 2 * time.Second
)

// withCrew makes a row that has a super stream of its own, and a crew without members.
func withCrew(partitions int, row func(*groups, context.Context, *crew) error) func(*groups, context.Context) error {
	return func(g *groups, ctx context.Context) error {
		c := &crew{Job: g.stage().Job, partitions: partitions, endFlow: func() error { return nil }}
		w, err := rig.ConnectWarren(ctx, c.Job, func(cfg *superstream.Config) { cfg.Timeout = 10 * time.Minute })
		if err != nil {
			return err
		}
		defer w.Close()
		if err := topology.Declare(ctx, w.Cluster, topology.Spec{Name: c.Name, Partitions: partitions}); err != nil {
			return err
		}
		err = errors.Join(row(g, ctx, c), c.endFlow(), c.dismiss())
		if partitions > 500 { // Deleting those takes minutes, and the broker is about to go.
			return err
		}
		return errors.Join(err, topology.Delete(ctx, w.Cluster, c.Name))
	}
}

// settle starts members, and fails unless their shares even out.
func (c *crew) settle(ctx context.Context, members int) error {
	if err := c.join(ctx, members); err != nil {
		return err
	}
	if took, shares := c.evens(ctx, time.Minute); took > time.Minute {
		return fmt.Errorf("the shares are %v", shares)
	}
	return nil
}

func (g *groups) evenStarts(ctx context.Context, c *crew) error {
	var (
		even    int
		longest time.Duration
	)
	for range g.starts {
		if err := c.join(ctx, 6); err != nil {
			return err
		}
		took, _ := c.evens(ctx, evenLimit)
		longest = max(longest, took)
		if took <= evenLimit {
			even++
		}
		if err := c.dismiss(); err != nil {
			return err
		}
	}
	g.report(even == g.starts, "6 members start at one instant on 12 partitions: 2 each in %d of %d starts, after at most %.2f s (limit %v)", even, g.starts, longest.Seconds(), evenLimit)
	return nil
}

func (g *groups) evenAfterFaults(ctx context.Context, c *crew) error {
	const backLimit = 15 * time.Second
	if err := c.settle(ctx, 6); err != nil {
		return err
	}
	for _, n := range g.broker.Nodes() {
		n.Proxy().Cut()
	}
	took, shares := c.evens(ctx, evenLimit)
	g.report(took <= evenLimit, "they reconnect at one instant: shares %v after %.2f s (limit %v)", shares, took.Seconds(), evenLimit)
	for _, n := range g.broker.Nodes() {
		if err := errors.Join(n.Stop(ctx), n.Start(ctx), rig.Sleep(ctx, time.Second)); err != nil {
			return err
		}
	}
	took, shares = c.evens(ctx, evenLimit)
	g.report(took <= evenLimit, "the nodes restart in turn: shares %v after %.2f s (limit %v)", shares, took.Seconds(), evenLimit)

	v, err := fault.LeaderOf(ctx, &rig.Stage{Broker: g.broker, Job: c.Job}, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(v.Node.Kill(ctx), c.hands[0].leave(), c.hands[1].leave(), c.hands[2].leave(), c.join(ctx, 1), v.Node.Start(ctx)); err != nil {
		return err
	}
	took, shares = c.evens(ctx, backLimit)
	g.report(took <= backLimit, "a node is killed, 3 members leave, 1 joins, and the node is back: shares %v after %.2f s (limit %v)", shares, took.Seconds(), backLimit)
	return nil
}

// shiftAfter makes a change, and says how the owners have shifted once the shares are even,
// and how long any partition that did not move went unhandled.
func (c *crew) shiftAfter(ctx context.Context, change func() error) (s ledger.Shift, pause time.Duration, err error) {
	from := time.Now().UnixNano()
	if err := change(); err != nil {
		return s, 0, err
	}
	if took, shares := c.evens(ctx, time.Minute); took > time.Minute {
		return s, 0, fmt.Errorf("the shares are %v", shares)
	}
	events, to := c.history(), time.Now().UnixNano()
	s = ledger.ShiftOf(events, from, to)
	for p := range uint8(c.partitions) {
		last := from
		for _, e := range append(events, ledger.Event{Kind: ledger.Handled, Partition: p, At: to}) {
			if e.Kind == ledger.Handled && e.Partition == p && e.At > last && !s.Moved[p] {
				pause, last = max(pause, time.Duration(e.At-last)), e.At
			}
		}
	}
	return s, pause, nil
}

func (g *groups) fewMoves(ctx context.Context, c *crew) error {
	if err := errors.Join(c.settle(ctx, 3), c.flow(ctx, 2*crewRate)); err != nil {
		return err
	}
	for _, step := range []struct {
		what   string
		change func() error
		limit  func(ledger.Shift) int
	}{
		{"a fourth member joins", func() error { return c.join(ctx, 1) }, func(s ledger.Shift) int { return s.JoinLimit(4) }},
		{"one leaves", c.hands[0].leave, func(s ledger.Shift) int { return s.LeaveLimit(0, 3) }},
		{"one dies", func() error { c.hands[1].die(); return nil }, func(s ledger.Shift) int { return s.LeaveLimit(1, 2) }},
	} {
		s, pause, err := c.shiftAfter(ctx, step.change)
		if err != nil {
			return err
		}
		g.report(s.Check(step.limit(s)) == nil && pause < pauseLimit, "%s on %d partitions: %d moves (limit %d); the others had %d callbacks, and at most %.2f s between messages",
			step.what, c.partitions, s.Moves, step.limit(s), s.Disturbed, pause.Seconds())
	}
	return nil
}

// occupy keeps every core busy until ctx ends.
func occupy(ctx context.Context) {
	for range runtime.NumCPU() {
		go func() {
			for ctx.Err() == nil {
			}
		}()
	}
}

func (g *groups) busyCuts(ctx context.Context, c *crew) error {
	const cuts = 9
	if err := errors.Join(c.settle(ctx, 3), c.flow(ctx, crewRate)); err != nil {
		return err
	}
	busy, rest := context.WithCancel(ctx)
	defer rest()
	occupy(busy)
	s, _, err := c.shiftAfter(ctx, func() error {
		for i := range cuts {
			g.broker.Node(i % 3).Proxy().Cut()
			c.evens(ctx, time.Minute)
		}
		return nil
	})
	skipped, repeated, flowErr := c.account(ctx)
	g.report(s.Check(0) == nil && skipped+repeated == 0, "a node's connections are cut %d times on %d partitions, with all cores busy: %d moves, %d callbacks, %d skipped, %d repeated",
		cuts, c.partitions, s.Moves, s.Disturbed, skipped, repeated)
	return errors.Join(err, flowErr)
}

func (g *groups) deploy(ctx context.Context, c *crew) error {
	const members = 8
	if err := errors.Join(c.settle(ctx, members), c.flow(ctx, crewRate)); err != nil {
		return err
	}
	s, _, err := c.shiftAfter(ctx, func() error {
		for _, old := range c.present() {
			if err := errors.Join(c.settle(ctx, 1), old.leave()); err != nil {
				return err
			}
		}
		return nil
	})
	skipped, repeated, flowErr := c.account(ctx)
	g.report(s.Moves <= 3*c.partitions && skipped+repeated == 0, "a rolling deploy of %d members on %d partitions: %d moves (limit %d), %d skipped, %d repeated",
		members, c.partitions, s.Moves, 3*c.partitions, skipped, repeated)
	return errors.Join(err, flowErr)
}

func (g *groups) wide(ctx context.Context, c *crew) error {
	const ownedLimit, gapLimit = 20 * time.Second, 5 * time.Second
	var (
		began          = time.Now()
		ownedAt        = map[string]time.Time{}
		allOwned, gap  time.Duration
		watching, stop = context.WithCancel(ctx)
		watched        = make(chan struct{})
	)
	defer stop()
	if err := c.join(ctx, 3); err != nil {
		return err
	}
	go func() {
		defer close(watched)
		for rig.Sleep(watching, 100*time.Millisecond) == nil {
			var status []consumer.PartitionStatus
			for _, h := range c.hands {
				status = append(status, h.consumer.Status()...)
			}
			now := time.Now()
			for _, s := range status {
				if s.Owned {
					ownedAt[s.Partition] = now
				}
			}
			for _, at := range ownedAt {
				gap = max(gap, now.Sub(at))
			}
			if allOwned == 0 && len(ownedAt) == c.partitions {
				allOwned = now.Sub(began)
			}
		}
	}()
	took, shares := c.evens(ctx, time.Minute)
	stop()
	<-watched
	g.report(allOwned > 0 && allOwned <= ownedLimit && gap < gapLimit, "3 members start on %d partitions: all owned after %.1f s (limit %v), none then without an owner for over %.1f s (limit %v); shares %v after %.1f s",
		c.partitions, allOwned.Seconds(), ownedLimit, gap.Seconds(), gapLimit, shares, took.Seconds())
	return nil
}
