package conn

import (
	"math"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// writeSize is how much is gathered for one write before no more is asked for.
const writeSize = 256 << 10

// write is the writing goroutine. It pulls from publishers only when the
// socket is free, so an idle one adds no delay and a busy one fills frames.
func (c *Conn) write() {
	var (
		buf   []byte
		due   []*Publisher // ready, and held back by their pace
		beats <-chan time.Time
		every time.Duration
	)
	paced := time.NewTimer(time.Hour)
	defer paced.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case interval := <-c.beat:
			every = interval / 2
			beats = time.After(every)
		case <-beats:
			beats = time.After(retry.OnGrid(every, min(every, restInterval)))
			c.send(func(dst []byte) wire.Frame { return wire.Begin(dst, wire.Heartbeat) })
		case <-c.wake:
		case <-paced.C:
		}

		c.mu.Lock()
		buf, c.queued = append(buf[:0], c.queued...), c.queued[:0]
		due = append(due, c.ready...)
		clear(c.ready)
		c.ready = c.ready[:0]
		publishers := c.publishers.n
		c.mu.Unlock()

		now, soonest, held := c.clock(), int64(math.MaxInt64), due[:0]
		for _, pub := range due {
			if due := pub.due(); due > now {
				soonest, held = min(soonest, due), append(held, pub)
				continue
			}
			buf = pub.fill(buf, publishers)
			if len(buf) >= writeSize {
				if !c.flush(buf) {
					return
				}
				buf = buf[:0]
			}
		}
		clear(due[len(held):])
		due = held
		if len(held) > 0 {
			paced.Reset(time.Duration(soonest - now))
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
		if retry.Sleep(c.ctx, 50*time.Millisecond) {
			c.broke(err)
		}
	}
	return err == nil
}
