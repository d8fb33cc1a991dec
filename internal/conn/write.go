package conn

import (
	"time"

	"github.com/warren/warren/internal/wire"
)

// writeSize is how much is gathered for one write before no more is asked for.
const writeSize = 256 << 10

// write is the writing goroutine. It pulls from publishers only when the
// socket is free, so an idle one adds no delay and a busy one fills frames.
func (c *Conn) write() {
	var (
		buf   []byte
		turn  []*Publisher
		beats <-chan time.Time
	)
	for {
		select {
		case <-c.ctx.Done():
			return
		case interval := <-c.beat:
			ticker := time.NewTicker(interval / 2)
			defer ticker.Stop()
			beats = ticker.C
		case <-beats:
			c.send(func(dst []byte) wire.Frame { return wire.Begin(dst, wire.Heartbeat) })
		case <-c.wake:
		}

		c.mu.Lock()
		buf, c.queued = append(buf[:0], c.queued...), c.queued[:0]
		turn, c.ready = c.ready, turn[:0]
		publishers := c.publishers.n
		c.mu.Unlock()

		for i, pub := range turn {
			buf = pub.fill(buf, publishers)
			if turn[i] = nil; len(buf) >= writeSize {
				if !c.flush(buf) {
					return
				}
				buf = buf[:0]
			}
		}
		if len(buf) > 0 && !c.flush(buf) {
			return
		}
	}
}

func (c *Conn) flush(buf []byte) bool {
	_, err := c.nc.Write(buf)
	if err != nil {
		// The reader may yet find a refusal that explains this, and else fails as well.
		if Sleep(c.ctx, 50*time.Millisecond) {
			c.broke(err)
		}
	}
	return err == nil
}
