package producer

import (
	"sync"

	"github.com/warren/warren/internal/bufpool"
)

// recordCost is what a message counts against the buffer beyond its encoding:
// its record, and its length prefix.
const recordCost = 100

// record is one unconfirmed message.
type record struct {
	id uint64
	// data is the entry as it is sent, after its id. In a sub-entry the first
	// record has all the data, and the last one's id stands for them all.
	data []byte
	// block goes back to its pool when this record does: it is the last user.
	block *bufpool.Buffer
	outcome
	rejected *SendError
	accepted int64 // the producer's coarse clock, in ticks
	sentAt   int64 // nanoseconds since the producer started; kept for the Confirmed hook
	cost     int32
	span     uint16 // records in the entry that starts here
	filtered bool   // data starts with a filter value
	settled  bool   // answered ahead of an earlier entry
}

// outcome is who hears of a message's result. With neither, Flush does.
type outcome struct {
	// callback is user code. notify is ours: it is called at once, with locks
	// held, and must not block.
	callback, notify func(Result)
}

const segmentSize = 128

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

// index finds the record with an id, among those before end. Ids rise.
func (q *records) index(id, end uint64) (at uint64, found bool) {
	for low := q.head; low < end; {
		switch mid := low + (end-low)/2; {
		case q.at(mid).id < id:
			low = mid + 1
		case q.at(mid).id > id:
			end = mid
		default:
			return mid, true
		}
	}
	return 0, false
}

// find is index for the record itself. It returns nil if there is none.
func (q *records) find(id, end uint64) *record {
	if at, found := q.index(id, end); found {
		return q.at(at)
	}
	return nil
}
