package streamlog

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// Kind says what a chunk holds.
type Kind uint8

// The kinds, numbered as on the wire.
const (
	Messages Kind = iota
	Tracking
	Snapshot
)

// Entry is a published message or sub-entry.
type Entry struct {
	ID uint64
	// Data is the entry as it is stored, with its length or its sub-entry header.
	Data    []byte
	Records int
	// Filter counts only if Filtered.
	Filter   string
	Filtered bool
}

// Chunk is a run of entries that were stored together.
type Chunk struct {
	Kind       Kind
	First, End int64 // End is the offset after its last
	Millis     int64

	entries       int
	epoch         uint64
	data, trailer []byte
	filters       []string
	unfiltered    bool
	undo          []change
}

// Selector says which chunks a subscription wants.
type Selector struct {
	// All adds the broker's own chunks, and trailers.
	All             bool
	Filters         []string
	MatchUnfiltered bool
}

// Wants reports whether c is to be delivered.
func (s *Selector) Wants(c *Chunk) bool {
	if c.Kind != Messages { // Filters apply to these too, and they have no value.
		return s.All && (len(s.Filters) == 0 || s.MatchUnfiltered)
	}
	return len(s.Filters) == 0 || s.MatchUnfiltered && c.unfiltered ||
		slices.ContainsFunc(s.Filters, func(value string) bool { return slices.Contains(c.filters, value) })
}

const (
	magic       = 0x50
	filterBytes = 16
)

// Append adds the chunk as it is delivered. Its header gives the sizes of the filter
// and the trailer, whether or not they follow.
func (c *Chunk) Append(dst []byte, withTrailer bool) []byte {
	be := binary.BigEndian
	dst = be.AppendUint16(append(dst, magic, byte(c.Kind)), uint16(c.entries))
	dst = be.AppendUint32(dst, uint32(c.End-c.First))
	dst = be.AppendUint64(be.AppendUint64(be.AppendUint64(dst, uint64(c.Millis)), c.epoch), uint64(c.First))
	dst = be.AppendUint32(dst, crc32.ChecksumIEEE(c.data))
	dst = be.AppendUint32(be.AppendUint32(dst, uint32(len(c.data))), uint32(len(c.trailer)))
	dst = append(dst, byte(min(len(c.filters), 1)*filterBytes), 0, 0, 0)
	dst = append(dst, c.data...)
	if withTrailer {
		dst = append(dst, c.trailer...)
	}
	return dst
}
