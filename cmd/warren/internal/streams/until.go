package streams

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// endPoll is how often a run that has passed its end time looks whether all is printed.
const endPoll = 50 * time.Millisecond

// end is the flag --until. Its zero value is no end.
type end struct {
	at   consumer.Position
	time time.Time // if it is one
}

func (e *end) Set(text string) error {
	at, err := parsePosition(strings.TrimSpace(text), time.Now())
	if err != nil || slices.Contains([]consumer.Position{consumer.First(), consumer.Last(), consumer.Next()}, at) {
		return errors.New("use an offset, a time with its zone such as 2026-01-31T09:00:00Z, or a duration ago such as 15m; or use --until-end")
	}
	e.at = at
	e.time, _ = time.Parse(time.RFC3339, at.String()) // It is zero for an offset.
	return nil
}

func (e *end) String() string {
	if e.at == consumer.First() {
		return ""
	}
	return e.at.String()
}

func (*end) Type() string { return "POSITION" }

func (e *end) ahead() bool { return e.time.After(time.Now()) }

// limit has a consumer read nothing past the end. It reports whether that is still to
// come, so that the run needs follow to stop it.
func (e *end) limit(cfg *consumer.Config) (follow bool) {
	if !e.ahead() || cfg.StopAtEnd {
		cfg.StopAt = e.at
		return false
	}
	wanted := cfg.Match
	cfg.Match = func(d *superstream.Delivery) bool { return !d.Timestamp.After(e.time) && (wanted == nil || wanted(d)) }
	return true
}

var errEndReached = errors.New("the end is reached")

// follow calls run, and stops it once all that was stored by the end time is handled.
func (e *end) follow(ctx context.Context, cluster *superstream.Cluster, c *consumer.Consumer, run func(context.Context) error) error {
	running, stop := context.WithCancelCause(ctx)
	var waiting sync.WaitGroup
	waiting.Go(func() { stop(e.await(running, cluster, c)) })
	err := run(running)
	cause := context.Cause(running)
	stop(nil)
	waiting.Wait()
	switch {
	case errors.Is(err, errEndReached):
		return nil
	case err != nil || errors.Is(cause, errEndReached):
		return err
	}
	return cause
}

// await gives errEndReached, unless it cannot find out.
func (e *end) await(ctx context.Context, cluster *superstream.Cluster, c *consumer.Consumer) error {
	for time.Now().Before(e.time) || len(c.Status()) == 0 {
		if !retry.Sleep(ctx, max(time.Until(e.time), endPoll)) {
			return context.Cause(ctx)
		}
	}
	for i, s := range c.Status() {
		held, err := topology.Offsets(ctx, cluster, s.Partition)
		if err != nil {
			return err
		}
		for c.Status()[i].Handled < held.Last {
			if !retry.Sleep(ctx, endPoll) {
				return context.Cause(ctx)
			}
		}
	}
	return errEndReached
}
