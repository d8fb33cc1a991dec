package fetch

import (
	"time"

	"github.com/warren/warren/internal/bufpool"
)

// latelyFor is how long a chunk counts as recent.
const latelyFor = 100 * time.Millisecond

// lately keeps the newest chunks alive for a moment, handled or not, as far as they
// fit a quarter of the partition's share. The garbage collector runs each time that the live heap
// has doubled. A consumer that keeps up holds next to nothing, so at full speed it would
// run hundreds of times a second, and give back memory that is needed again at once.
type lately struct {
	chunks []recent
	bytes  int
}

type recent struct {
	buf *bufpool.Buffer
	at  time.Time
}

func (l *lately) add(buf *bufpool.Buffer, now time.Time, share int) {
	l.chunks, l.bytes = append(l.chunks, recent{buf, now}), l.bytes+cap(buf.B)+itemCost
	l.trim(now, share)
}

func (l *lately) trim(now time.Time, share int) {
	for len(l.chunks) > 0 && (l.bytes > share || now.Sub(l.chunks[0].at) > latelyFor) {
		l.bytes -= cap(l.chunks[0].buf.B) + itemCost
		l.chunks[0], l.chunks = recent{}, l.chunks[1:]
	}
}
