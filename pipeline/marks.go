package pipeline

import (
	"encoding/binary"
	"math"

	"github.com/warren/warren/internal/fields"
	"github.com/warren/warren/internal/keyed"
)

// A shard keeps its own place among its changes of state, as marks, so that both take effect
// together. Each value is some signed varints.
const (
	placeMark  = "p" // and a partition's name
	countsMark = "n" // and a source's
	clockMark  = "t"
)

// place is how far an input has got.
type place struct {
	next int64
	// last is the offset of the latest message that was met, and millis when it was stored, or 0.
	last, millis int64
}

// clock is how far event time has got.
type clock struct {
	now int64 // all timers before it have fired
	// latest is the highest time of a message, and stored when the broker stored the last one.
	latest, stored int64
	late           int64 // counts messages
}

// dawn is before any event time, and leaves room for sums.
const dawn = math.MinInt64 / 2

func numbersOf(mark []byte, least int) []int64 {
	var numbers []int64
	for f := (fields.Reader{Rest: mark}); len(f.Rest) > 0 || len(numbers) < least; {
		numbers = append(numbers, f.Signed())
	}
	return numbers
}

func parsePlace(mark []byte) place {
	n := numbersOf(mark, 3)
	return place{n[0], n[0] - n[1], n[2]}
}

func parseClock(mark []byte) clock {
	if mark == nil {
		return clock{now: dawn}
	}
	n := numbersOf(mark, 4)
	return clock{n[0], n[1], n[2], n[3]}
}

func appendMark(dst []byte, name string, numbers ...int64) []byte {
	value := make([]byte, 0, 4*binary.MaxVarintLen64)
	for _, n := range numbers {
		value = binary.AppendVarint(value, n)
	}
	return keyed.AppendMark(dst, name, value)
}

// appendMarks adds all of them, or those that the journal does not have.
func (s *shard) appendMarks(dst []byte, all bool) []byte {
	for _, in := range s.merge.inputs {
		if p := in.place; in.moved || all && in.begun {
			dst = appendMark(dst, in.mark, p.next, p.next-p.last, p.millis)
		}
	}
	if c := s.clock; all || c != s.marked {
		dst = appendMark(dst, clockMark, c.now, c.latest, c.stored, c.late)
	}
	if !all {
		return dst
	}
	for i, counts := range s.counts {
		numbers := make([]int64, len(counts))
		for j, count := range counts {
			numbers[j] = int64(count)
		}
		dst = appendMark(dst, countsMark+s.sources[i].Stream, numbers...)
	}
	for name, value := range s.unread { // A source that comes back goes on where it was.
		dst = keyed.AppendMark(dst, name, value)
	}
	return dst
}
