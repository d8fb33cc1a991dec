package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// ChunkHeaderSize is the length of a chunk before its entries.
const ChunkHeaderSize = 48

const chunkMagic = 5

// Chunk is the header of a run of entries that the broker stored together.
type Chunk struct {
	// User is false for the broker's own tracking chunks, which take up offsets
	// but hold no messages.
	User bool
	// Snapshot is a tracking chunk that starts a segment, and has all that the broker tracks.
	Snapshot  bool
	Epoch     uint64 // of the leader that wrote it; each election raises it
	Entries   int
	Records   int64 // offsets taken up; a sub-entry takes one per message
	Timestamp int64 // milliseconds since the epoch
	First     int64
	CRC       uint32
	Size      int // bytes of entries
}

// End is the offset after the chunk's last.
func (c *Chunk) End() int64 { return c.First + c.Records }

// ParseChunk reads a header of ChunkHeaderSize bytes, which its frame follows
// with rest more. The entries come first; a trailer may come after them.
func ParseChunk(h []byte, rest int) (Chunk, error) {
	if len(h) < ChunkHeaderSize || h[0]>>4 != chunkMagic {
		return Chunk{}, corrupt("a delivery does not start with a chunk header")
	}
	be := binary.BigEndian
	first, size, trailer := be.Uint64(h[24:]), int64(be.Uint32(h[36:])), int64(be.Uint32(h[40:]))
	switch {
	case size > MaxChunk:
		return Chunk{}, corrupt("a chunk declares %d bytes, over the limit of %d", size, MaxChunk)
	case size != int64(rest) && size+trailer != int64(rest):
		return Chunk{}, corrupt("a chunk declares %d bytes in a frame that has %d", size, rest)
	case first > math.MaxInt64/2:
		return Chunk{}, corrupt("a chunk declares offset %d", first)
	}
	return Chunk{
		User:      h[1] == 0,
		Snapshot:  h[1] == 2,
		Epoch:     be.Uint64(h[16:]),
		Entries:   int(be.Uint16(h[2:])),
		Records:   int64(be.Uint32(h[4:])),
		Timestamp: int64(be.Uint64(h[8:])),
		First:     int64(first),
		CRC:       be.Uint32(h[32:]),
		Size:      int(size),
	}, nil
}

// Sum adds a piece of a chunk's entries to their checksum, which starts at 0.
func Sum(sum uint32, piece []byte) uint32 { return crc32.Update(sum, crc32.IEEETable, piece) }

// Verify compares the [Sum] of the chunk's entries with its checksum.
func (c *Chunk) Verify(sum uint32) error {
	if sum != c.CRC {
		return corrupt("the chunk at offset %d has checksum %08x, not %08x", c.First, sum, c.CRC)
	}
	return nil
}

// SubEntry is several messages stored as one entry.
type SubEntry struct {
	Compression Compression
	Messages    int
	Size        int // once decompressed
	Data        []byte
}

// CutMessage takes a plain entry off a chunk's or an inflated sub-entry's
// data. It fails on anything else, sub-entries included.
func CutMessage(data []byte) (message, rest []byte, ok bool) {
	if len(data) < 4 {
		return nil, data, false
	}
	end := uint64(binary.BigEndian.Uint32(data)) + 4
	if end > uint64(len(data)) {
		return nil, data, false // Also when the high bit marks a sub-entry: no chunk is that long.
	}
	return data[4:end:end], data[end:], true
}

// CutSubEntry takes a sub-entry off a chunk's data.
func CutSubEntry(data []byte) (s SubEntry, rest []byte, err error) {
	if len(data) < SubEntryHeaderSize || data[0]&0x80 == 0 {
		return s, nil, corrupt("an entry runs past the end of its chunk")
	}
	be := binary.BigEndian
	end := uint64(be.Uint32(data[7:])) + SubEntryHeaderSize
	if end > uint64(len(data)) {
		return s, nil, corrupt("a sub-entry runs past the end of its chunk")
	}
	return SubEntry{
		Compression: Compression(data[0] >> 4 & 7),
		Messages:    int(be.Uint16(data[1:])),
		Size:        int(min(be.Uint32(data[3:]), math.MaxInt32)),
		Data:        data[SubEntryHeaderSize:end:end],
	}, data[end:], nil
}

// AppendSubEntryHeader starts a sub-entry of size bytes, which has inflated once decompressed.
func AppendSubEntryHeader(dst []byte, c Compression, messages, inflated, size int) []byte {
	be := binary.BigEndian
	dst = be.AppendUint16(append(dst, 0x80|byte(c)<<4), uint16(messages))
	return be.AppendUint32(be.AppendUint32(dst, uint32(inflated)), uint32(size))
}

// AppendSubEntry packs raw, a run of plain entries, as one sub-entry.
func AppendSubEntry(dst []byte, c Compression, messages int, raw []byte) ([]byte, error) {
	start := len(dst)
	dst, err := compress(AppendSubEntryHeader(dst, c, messages, len(raw), 0), c, raw)
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(dst[start+7:], uint32(len(dst)-start-SubEntryHeaderSize))
	return dst, nil
}

// Inflate returns the sub-entry's plain entries, checked to be as many as it
// declares. They are in buf, which grows as needed, unless they were not
// compressed. Memory is taken as data appears, never on the header's word.
func (s SubEntry) Inflate(buf []byte) (data []byte, err error) {
	data = s.Data
	if s.Compression != None {
		if s.Size > MaxInflated {
			return nil, corrupt("a sub-entry inflates to %d bytes or more, over the limit of %d", s.Size, MaxInflated)
		}
		if data, err = decompress(buf[:0], s.Compression, s.Data, s.Size); err != nil {
			return nil, corrupt("a sub-entry does not decompress: %v", err)
		}
	}
	rest, ok := data, true
	for n := 0; n < s.Messages && ok; n++ {
		_, rest, ok = CutMessage(rest)
	}
	if !ok || len(rest) > 0 {
		return nil, corrupt("a sub-entry does not hold the %d messages that it declares", s.Messages)
	}
	return data, nil
}
