package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Growth is the workload of a stream that grows one to three times. Two producers notice that
// at different times. A third has a name, and is killed again and again, and each time runs
// its input from the start. By the seed, the group is plain, parallel by key, filtered, or
// commits by count.
type Growth struct {
	world   *World
	order   *order
	finish  context.CancelFunc
	senders sync.WaitGroup

	mu   sync.Mutex
	sent []superstream.Message
}

const wantedFilter = "f0"

func growthMessage(sender string, n int) superstream.Message {
	msg := numbered(sender, n, fmt.Sprint("k", n%5))
	msg.FilterValue = fmt.Sprint("f", n%2)
	return msg
}

// Start declares the stream, and starts the producers.
func (g *Growth) Start(ctx context.Context, w *World) error {
	g.world, g.order = w, newOrder(w, "the group")
	if err := w.Declare(ctx, groupStream, w.Partitions); err != nil {
		return err
	}
	var sending context.Context
	sending, g.finish = context.WithCancel(ctx)
	g.senders.Add(3)
	for i, refresh := range []time.Duration{500 * time.Millisecond, 5 * time.Second} {
		w.Go(ctx, w.Process(fmt.Sprint("live", i)), func(ctx context.Context, p *Process) error {
			defer g.senders.Done()
			return p.Supervise(ctx, func(cluster *superstream.Cluster) error {
				return g.send(ctx, sending, cluster, p.Name, producer.Config{RefreshInterval: refresh}, new(int))
			})
		})
	}
	w.Go(ctx, w.Process("supervisor"), func(ctx context.Context, _ *Process) error {
		defer g.senders.Done()
		g.keepKilling(ctx, sending)
		return nil
	})
	w.Grow(ctx, w.Random(1), groupStream, w.Partitions, 1+int(w.Seed/4%3))
	return nil
}

// send sends the count messages that there are so far, and more until sending ends.
func (g *Growth) send(ctx, sending context.Context, cluster *superstream.Cluster, sender string, cfg producer.Config, count *int) error {
	cfg.Stream, cfg.DeliveryTimeout = groupStream, -1
	p, err := producer.New(ctx, cluster, cfg)
	if err != nil {
		return err
	}
	for n := 0; err == nil && (n < *count || retry.Sleep(sending, time.Duration(n%3)*200*time.Millisecond)); n++ {
		msg := growthMessage(sender, n)
		if n == *count {
			*count++
			g.mu.Lock()
			g.sent = append(g.sent, msg)
			g.mu.Unlock()
		}
		if cfg.Name != "" {
			msg.Sequence = uint64(n + 1)
		}
		err = p.Send(ctx, msg)
	}
	return errors.Join(err, p.Close(ctx))
}

// keepKilling runs the named producer until it gets to the end of its input alive.
func (g *Growth) keepKilling(ctx, sending context.Context) {
	w, random, count := g.world, g.world.Random(2), 0
	for killed := true; killed && ctx.Err() == nil; {
		p, ended := w.Process("named"), make(chan struct{})
		w.Go(ctx, p, func(ctx context.Context, p *Process) error {
			defer close(ended)
			return p.Supervise(ctx, func(cluster *superstream.Cluster) error {
				return g.send(ctx, sending, cluster, p.Name, producer.Config{Name: p.Name, RefreshInterval: time.Second}, &count)
			})
		})
		if killed = retry.Sleep(sending, time.Duration(random.Int64N(int64(8*time.Second)))); killed {
			w.Tracef("== kill the named producer")
			p.die()
			retry.Sleep(ctx, time.Duration(500+random.IntN(1500))*time.Millisecond)
		}
		<-ended
	}
}

func (g *Growth) config() consumer.Config {
	cfg := consumer.Config{Stream: groupStream, Group: "g"}
	switch g.world.Seed % 4 {
	case 1:
		cfg.Concurrency = 4
	case 2:
		cfg.Filter = []string{wantedFilter}
	case 3:
		cfg.CommitInterval, cfg.CommitEvery = -1, 50
	}
	return cfg
}

// Member consumes, and is slower in the partitions that were there first.
func (g *Growth) Member(ctx context.Context, p *Process) error {
	return p.Supervise(ctx, func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, g.config())
		if err != nil {
			return err
		}
		return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
			if d.Partition < fmt.Sprint(groupStream, "-", g.world.Partitions) && !retry.Sleep(ctx, 80*time.Millisecond) {
				return ctx.Err()
			}
			if err := p.Proceed(); err != nil {
				return err
			}
			g.order.handled(d)
			return nil
		})
	})
}

// Settle ends the input, and waits until the group has handled it.
func (g *Growth) Settle(ctx context.Context) {
	w := g.world
	retry.Sleep(ctx, 3*time.Second)
	g.finish()
	g.senders.Wait()
	wanted := slices.DeleteFunc(slices.Clone(g.sent), func(m superstream.Message) bool { return g.config().Filter != nil && m.FilterValue != wantedFilter })
	if !w.Await(w.Quiet()+3*time.Minute, func() bool { return g.order.missing(wanted) == "" }) {
		w.Failf("stuck: the group has not handled %q", g.order.missing(wanted))
	}
}

// Check checks what is stored.
func (g *Growth) Check(ctx context.Context) { replay(ctx, g.world, groupStream, g.sent) }
