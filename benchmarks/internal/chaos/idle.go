package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
)

// cpuTime is what the crew's commands have used so far, by Linux's count for each thread.
func (c *crew) cpuTime() (used time.Duration, err error) {
	for _, h := range c.present() {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", h.process.Pid)) // The pattern is sound.
		if len(threads) == 0 {
			return 0, errors.New("a member has ended, or this is not Linux")
		}
		for _, thread := range threads {
			var running time.Duration
			text, err := os.ReadFile(thread)
			if _, scanErr := fmt.Sscan(string(text), &running); err != nil || scanErr != nil {
				return 0, errors.Join(err, scanErr)
			}
			used += running
		}
	}
	return used, nil
}

// load is the part of a core that the crew and the broker use over a while.
func (g *groups) load(ctx context.Context, c *crew) (clients, broker float64, err error) {
	const while = 30 * time.Second
	// The broker times itself, so that starting the tool that asks is not counted.
	script := fmt.Sprintf(`timer:sleep(2000), {A, _} = statistics(runtime), timer:sleep(%d), {B, _} = statistics(runtime), B - A.`, while.Milliseconds())
	began := time.Now()
	before, beforeErr := c.cpuTime()
	ms, err := g.eval(ctx, script)
	after, afterErr := c.cpuTime()
	return (after - before).Seconds() / time.Since(began).Seconds(), float64(ms) / float64(while.Milliseconds()), errors.Join(err, beforeErr, afterErr)
}

func (g *groups) eval(ctx context.Context, script string) (int, error) {
	out, err := g.broker.Node(0).Ctl(ctx, "rabbitmqctl", "eval", script)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(out))
}

func (g *groups) idle(ctx context.Context, c *crew) error {
	const (
		limit   = 0.03
		offsets = `lists:sum([maps:get(last_chunk_id, osiris:get_stats(amqqueue:get_pid(Q))) || Q <- rabbit_amqqueue:list()]).`
	)
	path, err := g.buildCommand(ctx, "")
	if err != nil {
		return err
	}
	_, alone, err := g.load(ctx, c)
	for range 10 {
		err = errors.Join(err, c.joinCommand(ctx, path))
	}
	if err = errors.Join(err, c.flow(ctx, crewRate)); err != nil {
		return err
	}
	if !c.allWork(ctx) {
		return errors.New("not every member has work")
	}
	_, _, err = c.account(ctx)
	if err = errors.Join(err, rig.Sleep(ctx, 45*time.Second)); err != nil { // Until every standby has looked at the last messages.
		return err
	}
	before, beforeErr := g.eval(ctx, offsets)
	clients, broker, err := g.load(ctx, c)
	after, afterErr := g.eval(ctx, offsets)
	if err = errors.Join(err, beforeErr, afterErr); err == nil {
		g.report(clients < limit && broker-alone < limit && after == before, "10 idle `warren consume` on 100 partitions: %.1f%% of a core in all, and %.1f%% in the broker beyond its own %.1f%% (limit 3%%); %d stores",
			100*clients, 100*(broker-alone), 100*alone, after-before)
	}
	return err
}
