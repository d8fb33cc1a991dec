package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// upgrade replaces three members of an earlier release with this one's, one at a
// time and under load. All print the numbers that they handle.
func (g *groups) upgrade(ctx context.Context) (err error) {
	if g.released == "" {
		fmt.Fprintln(g.out, "not run  a rolling upgrade: it needs --released")
		return nil
	}
	s, err := g.declare(ctx, 6)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Strike(ctx)) }()
	w, err := rig.ConnectWarren(ctx, s.Job, nil)
	if err != nil {
		return err
	}
	defer w.Close()
	var (
		printed [6]testutil.Buffer
		stops   [3]func() error
		sent    atomic.Int64
		running errgroup.Group
	)
	members, leave := context.WithCancel(ctx)
	defer func() { leave(); err = errors.Join(err, running.Wait()) }()
	sending, stopSending := context.WithCancel(members)
	defer stopSending()
	p, err := producer.New(ctx, w.Cluster, producer.Config{Stream: s.Name})
	if err != nil {
		return err
	}
	running.Go(func() (err error) {
		for err == nil && rig.Sleep(sending, time.Millisecond) == nil {
			n := strconv.FormatInt(sent.Add(1), 10)
			err = p.Send(ctx, superstream.Message{Key: n, Body: []byte(n)})
		}
		return errors.Join(err, p.Close(ctx))
	})
	joins := func(i int) error {
		if !rig.Until(ctx, time.Minute, func() bool { return len(printed[i].Lines()) > 300 }) {
			return fmt.Errorf("member %d got no share", i)
		}
		return nil
	}
	for i := range stops {
		cmd := exec.CommandContext(members, g.released, "consume", s.Name, "--group", "g")
		cmd.Env, cmd.Stdout = append(os.Environ(), "WARREN_URL="+g.broker.URL()), &printed[i]
		if err := errors.Join(cmd.Start(), joins(i)); err != nil {
			return err
		}
		stops[i] = func() error { return errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()) }
	}
	for i, stop := range stops {
		c, err := consumer.New(w.Cluster, consumer.Config{Stream: s.Name, Group: "g"})
		if err := errors.Join(err, stop()); err != nil {
			return err
		}
		running.Go(func() error {
			return c.Run(members, func(_ context.Context, d *superstream.Delivery) error {
				_, err := fmt.Fprintf(&printed[3+i], "%s\n", d.Body)
				return err
			})
		})
		if err := joins(3 + i); err != nil {
			return err
		}
	}
	stopSending()
	var distinct, all int
	rig.Until(ctx, 30*time.Second, func() bool {
		seen := map[string]bool{}
		all = 0
		for i := range printed {
			for _, line := range printed[i].Lines() {
				seen[line] = true
				all++
			}
		}
		distinct = len(seen)
		return distinct == int(sent.Load())
	})
	g.report(all == distinct && distinct == int(sent.Load()), "a rolling upgrade of 3 members: of %d messages, %d lost and %d handled twice", sent.Load(), int(sent.Load())-distinct, all-distinct)
	return nil
}
