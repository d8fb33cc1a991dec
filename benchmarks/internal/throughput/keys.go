package throughput

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

const handlerTime = 5 * time.Millisecond

func init() {
	l := usual
	l.keyed, l.messages = true, 300_000
	register((&Scenario{
		Name: "keys/handler=5ms", Suites: []string{"keys"}, prepare: l.fill,
		contenders: []contender{{"warren-64", slowHandlers(64)}, {"warren-1", slowHandlers(1)}},
	}).aiming(holds("64 handlers a partition run 40x as fast as one", faster("warren-1", 40))))
}

// slowHandlers consumes with a handler that waits, as for a database. It fails
// if a key is handled twice at once, or out of order.
func slowHandlers(concurrency int) work {
	return connected(func(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
		c, err := consumer.New(w.Cluster, consumer.Config{Stream: j.Name, Concurrency: concurrency, StopAtEnd: true})
		if err != nil {
			return err
		}
		type history struct {
			next int64 // the lowest offset that may come
			busy bool
		}
		var (
			mu      sync.Mutex
			keys    = make(map[string]history, rig.KeyCount)
			handled int64
		)
		ctx, cancel := context.WithTimeout(ctx, j.Duration)
		defer cancel()
		m.start()
		err = c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
			key, _ := d.Key()
			mu.Lock()
			before := keys[key]
			keys[key] = history{busy: true}
			mu.Unlock()
			if before.busy || d.Offset < before.next {
				return fmt.Errorf("key %q is out of order", key)
			}
			time.Sleep(handlerTime)
			mu.Lock()
			defer mu.Unlock()
			keys[key] = history{next: d.Offset + 1}
			handled++
			return nil
		})
		m.stop(handled)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil // The time is up before the messages are.
		}
		return err
	})
}
