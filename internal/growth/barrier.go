// Package growth has the rules that keep a key's order when partitions are added.
//
// A barrier says how far each partition had got at some moment. A producer puts one on the first
// messages that it routes by a new count, and a consumer holds such a message until it has
// handled all that is before the barrier. The [History] keeps the barriers for those who start later,
// and a [Generation] keeps a sequence in the partition that it first went to.
//
// # In detail
//
// When a producer sees the new count, it waits until all that it has sent is stored. It then reads the end
// offset of every partition. That list of offsets is a barrier. The producer puts the barrier on its next
// messages in each partition, in an annotation, until one of them is stored. It does so for each filter
// value, since a filter skips whole chunks. A producer that starts on a stream that has grown sends a
// barrier too, so that it follows its predecessor. It takes a new one only in the first 10 minutes, and a
// named producer or a pipeline only if it has not switched before. Otherwise it sends an old barrier again,
// which readers have long passed.
//
// A consumer holds a message that carries a barrier until the other partitions have passed that barrier,
// and a group commits at once when it reaches one. Everything before a barrier was stored before the
// message that carries it was sent. So a wait always points back in time, and two partitions cannot wait
// for each other. The barrier takes a few bytes for each partition, so a message that is within that much
// of the size limit can be refused.
//
// Each barrier is also kept in the stream's history, a list among the first partition's stored offsets that
// retention leaves alone. A reader that enters a partition past its start waits for the barriers that lie
// before that point. The history holds 1,024 barriers, and producers that start just after a growth take at
// most half of the room that is left.
//
// The broker remembers a named producer's sequences separately in each partition, so a replay must route
// each sequence as the first run did. Before a named producer sends anything by a new count, it stores the
// sequence at which that count begins. The sequences that share one count are a generation.
//
// The history, the generations and the stream's first count are stored as offsets, so each takes up a few
// offsets that hold no message.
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
