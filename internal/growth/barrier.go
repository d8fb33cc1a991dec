// Package growth has the rules that keep a key's order when partitions are added.
//
// A barrier says how far each partition had got at some moment. A producer puts one on the first
// messages that it routes by a new count, and a consumer holds such a message until it has
// handled all that is before the barrier. The [History] keeps the barriers for those who start later,
// and a [Generation] keeps a sequence in the partition that it first went to. docs/growing.md has
// the reasoning.
package growth

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

const (
	format     = 1
	headerSize = 5 // the format, and a checksum of the super stream's name
)

// Barrier has, for each partition in the broker's order, the offset of the first message
// after the barrier.
type Barrier []int64

// Encode returns nil if nothing is before the barrier.
func (c Barrier) Encode(stream string) []byte {
	for len(c) > 0 && c[len(c)-1] <= 0 {
		c = c[:len(c)-1]
	}
	if len(c) == 0 {
		return nil
	}
	b := binary.BigEndian.AppendUint32([]byte{format}, crc32.ChecksumIEEE([]byte(stream)))
	for _, offset := range c {
		b = binary.AppendUvarint(b, uint64(max(offset, 0)))
	}
	return b
}

// Parse returns nil for anything but a barrier of this super stream. A message that was
// copied from another has one that means nothing here.
func Parse(b []byte, stream string) (c Barrier) {
	if len(b) < headerSize || b[0] != format || binary.BigEndian.Uint32(b[1:]) != crc32.ChecksumIEEE([]byte(stream)) {
		return nil
	}
	for b = b[headerSize:]; len(b) > 0; {
		offset, n := binary.Uvarint(b)
		if n <= 0 || offset > math.MaxInt64 {
			return nil
		}
		c, b = append(c, int64(offset)), b[n:]
	}
	return c
}
