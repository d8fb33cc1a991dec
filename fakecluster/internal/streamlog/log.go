// Package streamlog is one stream's data as its leader has it: chunks in segments,
// stored offsets, publishers' sequences and retention. It knows nothing of nodes.
package streamlog

import (
	"slices"
	"sort"
	"time"

	"github.com/warren/warren/internal/wire"
)

const (
	maxChunkEntries  = 8192
	maxSegmentChunks = 256_000
)

// Retention bounds a log. A zero MaxBytes or MaxAge is no bound.
type Retention struct {
	SegmentBytes, MaxBytes int64
	MaxAge                 time.Duration
}

type segment struct {
	chunks int
	bytes  int64
}

// Log is a stream's data. It is not safe for concurrent use.
type Log struct {
	retention Retention
	chunks    []*Chunk
	segments  []segment
	end       int64
	epoch     uint64
	registers map[register]value
}

// New returns an empty log.
func New(r Retention) *Log {
	return &Log{retention: r, segments: []segment{{}}, epoch: 1, registers: map[register]value{}}
}

// End is the offset that the next chunk gets.
func (l *Log) End() int64 { return l.end }

// First is the oldest offset that retention has left.
func (l *Log) First() int64 {
	if len(l.chunks) == 0 {
		return l.end
	}
	return l.chunks[0].First
}

func (l *Log) index(offset int64) int {
	return sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].End > offset })
}

// From returns the first chunk that ends after an offset, or nil.
func (l *Log) From(offset int64) *Chunk {
	i := l.index(offset)
	if i == len(l.chunks) {
		return nil
	}
	return l.chunks[i]
}

// LastBefore is the first offset of the last chunk that a copy has up to end, or -1.
func (l *Log) LastBefore(end int64) int64 {
	i := l.index(end)
	if i == 0 {
		return -1
	}
	return l.chunks[i-1].First
}

// Seek gives the offset at which a subscription starts, on a copy that reaches to end.
func (l *Log) Seek(spec wire.OffsetSpec, end int64) int64 {
	held := l.chunks[:l.index(end)]
	switch spec.Type {
	case wire.OffsetFirst:
		return l.First()
	case wire.OffsetAt:
		return int64(max(min(uint64(spec.Value), uint64(end)), uint64(l.First())))
	case wire.OffsetLast:
		for _, c := range slices.Backward(held) {
			if c.Kind == Messages {
				return c.First
			}
		}
	case wire.OffsetTimestamp:
		for _, c := range held {
			if c.Millis >= spec.Value {
				return c.First
			}
		}
	case wire.OffsetNext:
	}
	return end
}

// Write stores the entries that are new under a publisher's name, or all if that is
// empty. It gives the ids of those, and of the duplicates.
func (l *Log) Write(name string, entries []Entry) (stored, duplicates []uint64) {
	for batch := range slices.Chunk(entries, maxChunkEntries) {
		highest, known := l.Sequence(name)
		var fresh []Entry
		for _, e := range batch {
			if name != "" && known && e.ID <= highest {
				duplicates = append(duplicates, e.ID)
				continue
			}
			highest, known = e.ID, true
			fresh, stored = append(fresh, e), append(stored, e.ID)
		}
		if len(fresh) > 0 {
			l.writeChunk(name, fresh)
		}
	}
	return stored, duplicates
}

func (l *Log) writeChunk(name string, entries []Entry) {
	c := l.beginBatch(Messages, register{false, name}, entries[len(entries)-1].ID)
	for _, e := range entries {
		c.entries, c.End, c.data = c.entries+1, c.End+int64(e.Records), append(c.data, e.Data...)
		if !e.Filtered {
			c.unfiltered = true
		} else if !slices.Contains(c.filters, e.Filter) {
			c.filters = append(c.filters, e.Filter)
		}
	}
	l.add(c)
}

// Store stores an offset under a name, in a chunk of its own.
func (l *Log) Store(name string, offset uint64) {
	if c := l.beginBatch(Tracking, register{true, name}, offset); c.trailer != nil {
		c.hold(c.trailer)
		c.trailer = nil
		l.add(c)
	}
}

// beginBatch sets the register of a batch that has one, and begins its chunk. As in the broker,
// the register is set first. If a segment starts, the snapshot has it, and the trailer has not.
func (l *Log) beginBatch(kind Kind, r register, n uint64) *Chunk {
	c := l.begin(kind)
	if r.name != "" {
		l.set(c, r, n)
		c.trailer = r.append(nil, n)
	}
	if last := l.segments[len(l.segments)-1]; last.bytes < l.retention.SegmentBytes && last.chunks < maxSegmentChunks {
		return c
	}
	l.segments = append(l.segments, segment{})
	if len(l.registers) > 0 {
		c.Kind, c.trailer = Snapshot, nil
		c.hold(l.trim(c))
		l.add(c)
	}
	l.Retain()
	return l.begin(kind)
}

// Truncate begins a new leader's epoch, and drops all that lies beyond its copy.
func (l *Log) Truncate(end int64) {
	l.epoch++
	keep := l.index(end)
	for _, c := range slices.Backward(l.chunks[keep:]) {
		l.revert(c)
		if l.segments[len(l.segments)-1].chunks == 0 {
			l.segments = l.segments[:len(l.segments)-1]
		}
		last := &l.segments[len(l.segments)-1]
		last.chunks, last.bytes, l.end = last.chunks-1, last.bytes-c.size(), c.First
	}
	l.chunks = l.chunks[:keep]
}

func (c *Chunk) size() int64 { return int64(wire.ChunkHeaderSize + len(c.data) + len(c.trailer)) }

func (l *Log) begin(kind Kind) *Chunk {
	return &Chunk{Kind: kind, First: l.end, End: l.end, Millis: time.Now().UnixMilli(), epoch: l.epoch}
}

func (l *Log) add(c *Chunk) {
	last := &l.segments[len(l.segments)-1]
	last.chunks, last.bytes = last.chunks+1, last.bytes+c.size()
	l.chunks, l.end = append(l.chunks, c), c.End
}

// Retain removes the oldest segments that are due. The broker does that when a segment
// starts, and once an hour if there is a MaxAge.
func (l *Log) Retain() {
	for len(l.segments) > 1 && l.oldestIsDue() {
		l.chunks = slices.Delete(l.chunks, 0, l.segments[0].chunks)
		l.segments = l.segments[1:]
	}
}

func (l *Log) oldestIsDue() bool {
	var total int64
	for _, s := range l.segments {
		total += s.bytes
	}
	age := time.Since(time.UnixMilli(l.chunks[l.segments[0].chunks-1].Millis))
	return l.retention.MaxBytes > 0 && total > l.retention.MaxBytes || l.retention.MaxAge > 0 && age > l.retention.MaxAge
}
