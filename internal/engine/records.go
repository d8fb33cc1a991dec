package engine

import (
	"encoding/binary"
	"sync"

	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/conn"
)

// recordCost is what a message counts against the buffer beyond its encoding:
// its id, its length prefix and, at worst, a record.
const recordCost = 100

// maxRun is the most plain entries in a record. It has a bit for each, and goes
// into one frame whole, which the least window must allow.
const maxRun = min(64, conn.MinWindow)

// record is a run of unconfirmed messages with consecutive ids, which lie side by
// side in one block. A message with an outcome has a record to itself.
type record struct {
	id uint64 // of the first message
	// data is the messages as they are sent: entries with their ids, or the
	// contents of a sub-entry. Of a compressed sub-entry, the first record has
	// all the data.
	data []byte
	// unanswered and refused have a bit for each entry, the first's lowest. The
	// one bit of a sub-entry is in its last record, whose last id stands for it.
	unanswered, refused uint64
	accepted            int64 // the producer's coarse clock, in ticks
	cost                int32
	count               uint16 // messages
	span                uint16 // records in the sub-entry that starts here, or 1
	filtered            bool   // each entry has a filter value

	// block goes back to its pool when this record does: it is the last user.
	block *bufpool.Buffer
	outcome
	rejected *error // of the entries that were refused; a pointer keeps the record small
	sentAt   int64  // nanoseconds since the producer started
}

// rejection is nil unless the broker has refused one of the entries.
func (r *record) rejection() error {
	if r.rejected == nil {
		return nil
	}
	return *r.rejected
}

func (r *record) lastID() uint64 { return r.id + uint64(r.count) - 1 }

func (r *record) holds(id uint64) bool { return id-r.id < uint64(r.count) }

// upTo has the bits of r's plain entries up to an id.
func (r *record) upTo(id uint64) uint64 {
	if id < r.id {
		return 0
	}
	return 1<<(id-r.id+1) - 1
}

// The sizes of a plain entry's fields.
const (
	idSize           = 8
	filterLengthSize = 2
	lengthSize       = 4
)

// entrySize measures the plain entry at the start of some of r's data.
func (r *record) entrySize(data []byte) int {
	n := idSize
	if r.filtered {
		n += filterLengthSize + int(binary.BigEndian.Uint16(data[n:]))
	}
	return n + lengthSize + int(binary.BigEndian.Uint32(data[n:]))
}

// cut takes the first n plain entries, but not all, out of r and returns them.
func (r *record) cut(n int) record {
	size, framing := 0, idSize+lengthSize
	for range n {
		size += r.entrySize(r.data[size:])
	}
	if r.filtered {
		framing += filterLengthSize
	}
	front := record{
		id: r.id, count: uint16(n), cost: int32(size + n*(recordCost-framing)),
		refused: r.refused & (1<<n - 1), rejected: r.rejected, sentAt: r.sentAt,
	}
	r.id, r.data = r.id+uint64(n), r.data[size:]
	r.count, r.cost = r.count-front.count, r.cost-front.cost
	r.unanswered, r.refused = r.unanswered>>n, r.refused>>n
	return front
}

// outcome is who hears of a message's result. With neither, Flush does.
type outcome struct {
	// callback is user code. notify is ours: it is called at once, with locks
	// held, and must not block.
	callback, notify func(Result)
}

func (o *outcome) isSet() bool { return o.callback != nil || o.notify != nil }

const segmentSize = 32

type segment [segmentSize]record

var segments = sync.Pool{New: func() any { return new(segment) }}

// records is a queue whose items keep the index that they were pushed at. Its
// memory follows its length, in pooled segments.
type records struct {
	head, tail uint64
	ring       []*segment // a power of two long
}

func (q *records) slot(i uint64) **segment { return &q.ring[i/segmentSize&uint64(len(q.ring)-1)] }

func (q *records) at(i uint64) *record { return &(*q.slot(i))[i%segmentSize] }

// push returns a zero record at the tail.
func (q *records) push() *record {
	if q.tail%segmentSize == 0 {
		if first := q.head / segmentSize; q.tail/segmentSize-first == uint64(len(q.ring)) {
			old := *q
			q.ring = make([]*segment, max(2*len(old.ring), 1))
			for i := first * segmentSize; i < q.tail; i += segmentSize {
				*q.slot(i) = *old.slot(i)
			}
		}
		*q.slot(q.tail) = segments.Get().(*segment) //nolint:forcetypeassert // The pool's only type.
	}
	q.tail++
	return q.at(q.tail - 1)
}

// pop drops the head, and gives back its block.
func (q *records) pop() {
	r := q.at(q.head)
	if r.block != nil {
		r.block.Put()
	}
	*r = record{}
	if q.head%segmentSize == segmentSize-1 {
		segments.Put(*q.slot(q.head))
		*q.slot(q.head) = nil
	}
	q.head++
}

// remove takes a record out, and moves those behind it up. Its block is left to
// the garbage collector, since earlier records may be using it.
func (q *records) remove(at uint64) record {
	removed := *q.at(at)
	q.tail--
	for i := at; i < q.tail; i++ {
		*q.at(i) = *q.at(i + 1)
	}
	*q.at(q.tail) = record{}
	return removed
}

// index finds the record that holds an id, among those before end. Ids rise.
func (q *records) index(id, end uint64) (at uint64, found bool) {
	for low := q.head; low < end; {
		switch mid := low + (end-low)/2; {
		case q.at(mid).lastID() < id:
			low = mid + 1
		case q.at(mid).id > id:
			end = mid
		default:
			return mid, true
		}
	}
	return 0, false
}

// shrink gives back the memory of a queue that is empty.
func (q *records) shrink() {
	if used := q.head % segmentSize; used > 0 {
		segments.Put(*q.slot(q.head))
		q.head += segmentSize - used
	}
	q.tail, q.ring = q.head, nil
}
