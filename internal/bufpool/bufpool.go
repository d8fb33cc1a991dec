// Package bufpool lends byte buffers, in sizes that are powers of two.
package bufpool

import (
	"math/bits"
	"strings"
	"sync"
	"unsafe"
)

const (
	minShift = 9
	maxShift = 24 // Larger buffers are left to the garbage collector.
)

var pools [maxShift + 1]sync.Pool

// Buffer is a lent slice.
type Buffer struct{ B []byte }

// Get returns an empty buffer with room for n bytes.
func Get(n int) *Buffer {
	shift := max(bits.Len(uint(max(n, 1)-1)), minShift)
	if shift > maxShift {
		return &Buffer{B: make([]byte, 0, n)}
	}
	if b, ok := pools[shift].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 0, 1<<shift)}
}

// Put takes b back, even if its slice has grown. Nothing may use it afterwards.
func (b *Buffer) Put() {
	if shift := bits.Len(uint(cap(b.B))) - 1; shift >= minShift && shift <= maxShift {
		b.B = b.B[:0]
		pools[shift].Put(b)
	}
}

// Fresh returns an empty buffer with room for n bytes, which is not from a pool and
// is not to be put in one. Its room is not cleared, which would cost about as much as
// filling it: a strings.Builder is the standard library's way to such memory.
func Fresh(n int) *Buffer {
	var b strings.Builder
	b.Grow(max(n, 1))
	b.WriteByte(0)
	return &Buffer{B: unsafe.Slice(unsafe.StringData(b.String()), b.Cap())[:0]}
}

// warmSize is how much Warm touches at a time.
const warmSize = 2 << 10

// Warm comes before a small append of n bytes to b, under a lock. To unlock, the processor must
// wait for the memory that was written. So this clears some ahead, and it waits once for many appends.
func Warm(b []byte, n int) {
	if n < warmSize && len(b)%warmSize+n > warmSize {
		clear(b[len(b):min(cap(b), len(b)+n+warmSize)])
	}
}
