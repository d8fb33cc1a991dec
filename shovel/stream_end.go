package shovel

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// A streamEnd is a session's connection to a cluster. Its producer or consumer
// recovers by itself, which repeats nothing, so the session goes on meanwhile and
// only the status follows.
type streamEnd struct {
	*superstream.Cluster
	trouble  chan struct{}
	watching sync.WaitGroup
}

func (s *session) connectStream(ctx context.Context, cfg superstream.Config, end string, record func(*Status, string)) (*streamEnd, error) {
	e := &streamEnd{trouble: make(chan struct{}, 1)}
	user := cfg.Hooks.Recovering
	cfg.Hooks.Recovering = func(event superstream.RecoveryEvent) {
		err := fmt.Errorf("%s: partition %q: %w", end, event.Partition, event.Err)
		switch {
		case ctx.Err() != nil:
		case s.limited: // The attempts must be the shovel's own, to be counted.
			s.end(err)
		default:
			s.track.enter(Starting, err)
			amqpconn.Signal(e.trouble)
		}
		call(user, event)
	}
	var err error
	e.Cluster, err = superstream.Connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if len(cfg.URLs) > 0 {
		if u, err := url.Parse(cfg.URLs[0]); err == nil {
			u.User = nil
			s.track.update(func(s *Status) { record(s, u.String()) })
		}
	}
	return e, nil
}

// watch returns the shovel to running whenever it has recovered, until ctx ends.
func (e *streamEnd) watch(ctx context.Context, track *tracker, recovered func() bool) {
	e.watching.Go(func() {
		for {
			select {
			case <-e.trouble:
			case <-ctx.Done():
				return
			}
			for retry.Sleep(ctx, 50*time.Millisecond) {
				if recovered() {
					track.enter(Running, nil)
					break
				}
			}
		}
	})
}

// close needs watch's context to have ended.
func (e *streamEnd) close() {
	e.watching.Wait()
	e.Close()
}
