package shovel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// queueAnnotation names the queue that a deduplicated message came from. Ids are
// unique only within their queue.
const queueAnnotation = "x-warren-queue"

// After a crash, the broker may still be storing what the dead process had sent,
// and it cannot be made to refuse that. So before a redelivered message is
// judged, the tail must have gained none of its queue's ids for quietTime.
const (
	quietTime    = 500 * time.Millisecond
	maxTailReads = 60
)

// storedIDs knows which of each queue's recent messages are in a stream, or on
// their way there. It lasts for one session, since what was on its way when a
// session ended may not have arrived. Handlers take turns, so it needs no lock.
type storedIDs struct {
	by      queue.IDProperty
	size    int
	stream  string
	windows map[string]*queue.Window
}

// check returns a delivery's id, and whether it is stored. It reads the stream's
// tail at each queue's first delivery and no sooner, because a standby under
// single active consumer must see all that its predecessor wrote.
func (s *storedIDs) check(ctx context.Context, cluster *superstream.Cluster, d *queue.Delivery) (id string, stored bool, err error) {
	if s.windows[d.Queue] == nil {
		t := &tail{storedIDs: s, cluster: cluster, queue: d.Queue, window: queue.NewWindow(s.size), next: map[string]int64{}}
		if err := t.rebuild(ctx, d.Redelivered); err != nil {
			return "", false, fmt.Errorf("read the ids stored in %q: %w", s.stream, err)
		}
		s.windows = with(s.windows, d.Queue, t.window)
	}
	id, err = s.by.Of(d)
	return id, err == nil && s.windows[d.Queue].Contains(d.Queue, id), err
}

func (s *storedIDs) add(source, id string) { s.windows[source].Add(source, id) }

// A tail fills one queue's window from the end of each partition.
type tail struct {
	*storedIDs
	cluster *superstream.Cluster
	queue   string
	window  *queue.Window
	next    map[string]int64 // each partition's first unread offset

	mu    sync.Mutex
	found []storedID
}

type storedID struct {
	id string
	at time.Time
}

func (t *tail) rebuild(ctx context.Context, settle bool) error {
	for reads := 1; ; reads++ {
		started := time.Now()
		n, err := t.read(ctx)
		switch {
		case err != nil, !settle, reads > 1 && n == 0:
			return err
		case reads == maxTailReads:
			return fmt.Errorf("another process keeps writing messages of the queue %q there: deduplication needs a single reader", t.queue)
		case !retry.Sleep(ctx, quietTime-time.Since(started)):
			return context.Cause(ctx)
		}
	}
}

// read adds the ids stored since the last call, and returns how many there were.
func (t *tail) read(ctx context.Context) (int, error) {
	stream, err := topology.Discover(ctx, t.cluster, t.stream)
	if err != nil {
		return 0, err
	}
	cfg := consumer.Config{Stream: t.stream, StartAt: map[string]consumer.Position{}, StopAtEnd: true}
	for _, name := range stream.Names() {
		span, err := topology.Offsets(ctx, t.cluster, name)
		if err != nil {
			return 0, err
		}
		if from := max(t.next[name], span.First, span.Last+1-int64(t.size), 0); from <= span.Last {
			cfg.Partitions, cfg.StartAt[name], t.next[name] = append(cfg.Partitions, name), consumer.AtOffset(from), span.Last+1
		}
	}
	if len(cfg.Partitions) == 0 {
		return 0, nil
	}
	reader, err := consumer.New(t.cluster, cfg)
	if err != nil {
		return 0, err
	}
	t.found = t.found[:0]
	if err := reader.Run(ctx, t.collect); err != nil {
		return 0, err
	}
	t.keepNewest()
	for _, f := range t.found {
		t.window.Add(t.queue, f.id)
	}
	return len(t.found), context.Cause(ctx) // A read that was cut short returns nil.
}

func (t *tail) collect(_ context.Context, d *superstream.Delivery) error {
	p, err := d.Properties()
	if err != nil || p.Annotations[queueAnnotation] != t.queue {
		return nil // A message that does not decode is not one of ours.
	}
	id := p.MessageID
	if t.by == queue.ByCorrelationID {
		id = p.CorrelationID
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.found = append(t.found, storedID{idText(id), d.Timestamp})
	if len(t.found) >= 2*t.size {
		t.keepNewest()
	}
	return nil
}

func (t *tail) keepNewest() {
	slices.SortStableFunc(t.found, func(a, b storedID) int { return a.at.Compare(b.at) })
	t.found = slices.Delete(t.found, 0, max(0, len(t.found)-t.size))
}
