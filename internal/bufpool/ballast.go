package bufpool

import (
	"sync"
	"time"
)

// ballastWindow is the time in which a ballast's size must arrive for it to be held.
const ballastWindow = 500 * time.Millisecond

// Ballast is memory that is held, and never touched, while fresh buffers are taken fast. The
// garbage collector runs each time that the live heap has doubled. A consumer that keeps up holds
// next to nothing, so at full speed it would run hundreds of times a second, and give back pages
// that are needed again at once. The zero value holds nothing.
type Ballast struct {
	mu     sync.Mutex
	held   *Buffer
	bytes  int // taken in this window
	review *time.Timer
}

// Taken counts the bytes of a fresh buffer, for a reader that may hold size in all.
func (b *Ballast) Taken(bytes, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.review == nil {
		b.review = time.AfterFunc(ballastWindow, b.endWindow)
	}
	if b.bytes += bytes; b.bytes >= size && (b.held == nil || cap(b.held.B) < size) {
		b.held = Fresh(size)
	}
}

func (b *Ballast) endWindow() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held != nil && b.bytes >= cap(b.held.B)/2 {
		b.bytes = 0
		b.review.Reset(ballastWindow)
		return
	}
	b.held, b.bytes, b.review = nil, 0, nil
}
