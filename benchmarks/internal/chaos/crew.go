package chaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/superstream"
)

const crewGroup = "crew"

// crew is a group whose members come and go, each with connections of its own, and a
// producer of numbers.
type crew struct {
	rig.Job
	partitions int
	hands      []*hand // by number, with those that have gone
	endFlow    func() error

	mu     sync.Mutex
	events []ledger.Event
	calls  []uint8 // for each number that has been sent
}

// hand is one member.
type hand struct {
	number   uint16
	consumer *consumer.Consumer // nil unless it is this Warren's, in this process
	process  *os.Process        // nil unless it is a command
	cut      func()             // closes its connections for good
	cancel   context.CancelFunc
	running  errgroup.Group
	gone     bool
}

func (c *crew) note(h *hand, kind ledger.Kind, partition string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, ledger.Event{Kind: kind, Member: h.number, Partition: workload.Index(partition), At: time.Now().UnixNano()})
}

func (c *crew) handled(h *hand, partition string, body []byte) {
	c.note(h, ledger.Handled, partition)
	n, _ := strconv.Atoi(string(body))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[n]++
}

func (c *crew) history() []ledger.Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.events)
}

func (c *crew) hire(ctx context.Context) (*hand, context.Context) {
	h := &hand{number: uint16(len(c.hands))}
	ctx, h.cancel = context.WithCancel(ctx)
	c.hands = append(c.hands, h)
	return h, ctx
}

// join starts n of Warren's members at one instant.
func (c *crew) join(ctx context.Context, n int) error {
	for range n {
		h, ctx := c.hire(ctx)
		hook := func(kind ledger.Kind) func(superstream.PartitionEvent) {
			return func(e superstream.PartitionEvent) { c.note(h, kind, e.Partition) }
		}
		w, err := rig.ConnectWarren(ctx, c.Job, func(cfg *superstream.Config) {
			cfg.Hooks = superstream.Hooks{Assigned: hook(ledger.Assigned), Revoked: hook(ledger.Revoked), Lost: hook(ledger.Lost)}
		})
		if err != nil {
			return err
		}
		h.cut = w.Close
		if h.consumer, err = consumer.New(w.Cluster, consumer.Config{Stream: c.Name, Group: crewGroup}); err != nil {
			w.Close()
			return err
		}
		defer h.running.Go(func() error {
			defer w.Close()
			return h.consumer.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
				c.handled(h, d.Partition, d.Body)
				return nil
			})
		})
	}
	return nil
}

// joinPeer starts a member of the official client.
func (c *crew) joinPeer(ctx context.Context) error {
	h, ctx := c.hire(ctx)
	h.running.Go(func() error {
		return rig.JoinOrderly(ctx, c.Job, crewGroup, func(partition string, body []byte) { c.handled(h, partition, body) })
	})
	return nil
}

// joinCommand starts a warren command as a member. It does not say which partition a message is from.
func (c *crew) joinCommand(ctx context.Context, path string) error {
	h, ctx := c.hire(ctx)
	cmd := exec.CommandContext(ctx, path, "consume", c.Name, "--group", crewGroup)
	cmd.Env, cmd.Cancel = append(os.Environ(), "WARREN_URL="+c.URLs[0]), func() error { return cmd.Process.Signal(os.Interrupt) }
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	h.process = cmd.Process
	h.running.Go(func() error {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			c.handled(h, "", lines.Bytes())
		}
		if err := cmd.Wait(); ctx.Err() == nil {
			return fmt.Errorf("%s has ended by itself: %w", path, err)
		}
		return nil
	})
	return nil
}

// leave stops the member in good order.
func (h *hand) leave() error {
	h.gone = true
	h.cancel()
	return h.running.Wait()
}

// die is as a kill is to the broker: the connections close, with nothing committed or handed over.
func (h *hand) die() {
	h.gone = true
	h.cut()
	_ = h.running.Wait() // It says that its cluster was closed.
	h.cancel()
}

func (c *crew) present() []*hand {
	return slices.DeleteFunc(slices.Clone(c.hands), func(h *hand) bool { return h.gone })
}

// dismiss stops all members at one instant.
func (c *crew) dismiss() (err error) {
	present := c.present()
	for _, h := range present {
		h.cancel()
	}
	for _, h := range present {
		err = errors.Join(err, h.leave())
	}
	return err
}

// flow sends numbers at a rate, until account is called.
func (c *crew) flow(ctx context.Context, rate int) error {
	w, err := rig.ConnectWarren(ctx, c.Job, nil)
	if err != nil {
		return err
	}
	s, err := w.Producer(ctx, c.Name, rig.Sending{})
	if err != nil {
		w.Close()
		return err
	}
	sending, stop := context.WithCancel(ctx)
	var sender errgroup.Group
	sender.Go(func() (err error) {
		defer w.Close()
		keys := rig.MakeKeys()
		rig.Pace(rate, func(d time.Duration) { time.Sleep(max(d, workload.BurstInterval)) }, func(int, time.Time) bool {
			c.mu.Lock()
			n := len(c.calls)
			c.calls = append(c.calls, 0)
			c.mu.Unlock()
			err = s.Send(ctx, keys[n%len(keys)], strconv.AppendInt(nil, int64(n), 10), nil)
			return err == nil && sending.Err() == nil
		})
		return errors.Join(err, s.Flush(ctx))
	})
	c.endFlow = func() error { stop(); return sender.Wait() }
	return nil
}

// account ends the flow, waits for the group to catch up, and counts what it got wrong.
func (c *crew) account(ctx context.Context) (skipped, repeated int, err error) {
	err = c.endFlow()
	rig.Until(ctx, time.Minute, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		skipped, repeated = 0, 0
		for _, calls := range c.calls {
			skipped, repeated = skipped+1-min(int(calls), 1), repeated+max(int(calls)-1, 0)
		}
		return skipped == 0
	})
	return skipped, repeated, err
}

// evens waits until the shares have been even for a while, with all members connected, and
// says how long it took to get there.
func (c *crew) evens(ctx context.Context, limit time.Duration) (took time.Duration, shares []int) {
	const steady = 1500 * time.Millisecond
	began := time.Now()
	rig.Until(ctx, limit+steady, func() bool {
		_ = rig.Sleep(ctx, time.Duration(c.partitions)*100*time.Microsecond) // So that looking takes little of the machine.
		total, connected := 0, true
		shares = nil
		for _, h := range c.present() {
			status := h.consumer.Status()
			connected = connected && !slices.ContainsFunc(status, func(s consumer.PartitionStatus) bool { return !s.Connected })
			owned := len(slices.DeleteFunc(status, func(s consumer.PartitionStatus) bool { return !s.Owned }))
			shares, total = append(shares, owned), total+owned
		}
		if !connected || total != c.partitions || slices.Max(shares)-slices.Min(shares) > 1 {
			took = time.Since(began)
		}
		return time.Since(began) > took+steady
	})
	return took, shares
}
