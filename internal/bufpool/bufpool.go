// Package bufpool lends byte buffers, in sizes that are powers of two.
package bufpool

import (
	"math/bits"
	"sync"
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
