package sim

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// order checks that each sender's messages for a key are first handled in the order of their
// numbers. It is safe for concurrent use.
type order struct {
	world *World
	who   string

	mu     sync.Mutex
	times  map[string]int // by body
	latest map[string]int // by sender and key
}

func newOrder(w *World, who string) *order {
	return &order{world: w, who: who, times: map[string]int{}, latest: map[string]int{}}
}

// numbered is a message whose body says who sent it, and as which.
func numbered(sender string, n int, key string) superstream.Message {
	return superstream.Message{Key: key, Body: fmt.Appendf(nil, "%s %d", sender, n)}
}

func (o *order) handled(d *superstream.Delivery) {
	var (
		sender string
		n      int
	)
	if _, err := fmt.Sscan(string(d.Body), &sender, &n); err != nil {
		o.world.Failf("%s has %q, which nobody sent", d.Partition, d.Body)
	}
	key, _ := d.Key()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.times[string(d.Body)]++
	if o.times[string(d.Body)] > 1 {
		return
	}
	if latest := o.latest[sender+" "+key]; n < latest {
		o.world.Failf("out of order for %s: %q after %d, at offset %d of %s, at %v", o.who, d.Body, latest, d.Offset, d.Partition, o.world.Now())
	}
	o.latest[sender+" "+key] = n
}

// missing gives a message that has not been handled, or "".
func (o *order) missing(messages []superstream.Message) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range messages {
		if o.times[string(m.Body)] == 0 {
			return string(m.Body)
		}
	}
	return ""
}

// replay reads a stream from its start, with each partition at a speed of its own. It fails
// the run unless that gives exactly the messages, and in order.
func replay(ctx context.Context, w *World, stream string, messages []superstream.Message) {
	o := newOrder(w, "a replay")
	err := w.Process("auditor").Supervise(ctx, func(cluster *superstream.Cluster) error {
		c, err := consumer.New(cluster, consumer.Config{Stream: stream, StopAtEnd: true})
		if err != nil {
			return err
		}
		return c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
			retry.Sleep(ctx, time.Duration((uint64(d.Partition[len(d.Partition)-1])+w.Seed)%3)*10*time.Millisecond)
			o.handled(d)
			return nil
		})
	})
	if lost := o.missing(messages); err != nil || lost != "" {
		w.Failf("lost: a replay of %s did not give %q: %v", stream, lost, err)
	}
	for body, times := range o.times {
		if times > 1 {
			w.Failf("stored twice: %q in %s", body, stream)
		}
	}
	if len(o.times) > len(messages) {
		w.Failf("stored: %s has %d messages, and %d were sent", stream, len(o.times), len(messages))
	}
}
