package engine

import (
	"bytes"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// maxBacklog is how many results may wait for slow callbacks before senders do too.
const maxBacklog = 1 << 16

type callback struct {
	fn     func(Result)
	result Result
}

// callbacks runs user code in order, on a goroutine that exists while there is
// some to run. Nothing else waits on that goroutine, so a callback may call
// back into the producer.
type callbacks struct {
	backlog atomic.Int64

	mu           sync.Mutex
	queue, spare []callback
	running      bool
	runner       goroutine
}

func (c *callbacks) add(fn func(Result), result Result) {
	c.backlog.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, callback{fn, result})
	if !c.running {
		c.running = true
		go c.run()
	}
}

func (c *callbacks) run() {
	self := currentGoroutine()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.runner = self; len(c.queue) > 0; {
		batch := c.queue
		c.queue = c.spare[:0]
		c.runUnlocked(batch)
		c.spare = batch
	}
	c.running, c.runner = false, goroutine{}
}

func (c *callbacks) runUnlocked(batch []callback) {
	c.mu.Unlock()
	defer c.mu.Lock()
	for i := range batch {
		batch[i].fn(batch[i].result)
	}
	clear(batch)
	c.backlog.Add(-int64(len(batch)))
}

// wait returns once the callbacks queued so far have run. Called from one of
// them it returns at once, since they cannot run before that one has.
func (c *callbacks) wait(ctx context.Context) error {
	if c.backlog.Load() == 0 {
		return nil
	}
	self := currentGoroutine()
	c.mu.Lock()
	inside := c.runner == self
	c.mu.Unlock()
	if inside {
		return nil
	}
	reached := make(chan struct{})
	c.add(func(Result) { close(reached) }, Result{})
	select {
	case <-reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// goroutine is the start of a stack trace, "goroutine 42". Go has no other way
// to tell that a call comes from inside a callback.
type goroutine [32]byte

func currentGoroutine() (g goroutine) {
	n := runtime.Stack(g[:], false)
	if end := bytes.IndexByte(g[:n], '['); end > 0 {
		clear(g[end:])
	}
	return g
}
