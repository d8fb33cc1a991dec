package streamlog

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
)

// maxSequences is how many publishers' names outlast a segment roll.
const maxSequences = 255

type register struct {
	offset bool // a stored offset, and not a publisher's sequence
	name   string
}

type value struct {
	n  uint64
	at int64 // the offset of the chunk that set it
}

// change is what a register was before a chunk, so that truncation can put it back.
type change struct {
	register
	value
	existed bool
}

// Offset gives the offset stored under a name.
func (l *Log) Offset(name string) (uint64, bool) {
	v, ok := l.registers[register{true, name}]
	return v.n, ok
}

// Sequence gives the highest id stored under a publisher's name.
func (l *Log) Sequence(name string) (uint64, bool) {
	v, ok := l.registers[register{false, name}]
	return v.n, ok
}

func (l *Log) remember(c *Chunk, r register) {
	v, existed := l.registers[r]
	c.undo = append(c.undo, change{r, v, existed})
}

func (l *Log) set(c *Chunk, r register, n uint64) {
	l.remember(c, r)
	l.registers[r] = value{n, c.First}
}

func (l *Log) revert(c *Chunk) {
	for _, was := range slices.Backward(c.undo) {
		if was.existed {
			l.registers[was.register] = was.value
		} else {
			delete(l.registers, was.register)
		}
	}
}

// trim forgets the offsets that retention has passed and the oldest sequences, and
// encodes what is left.
func (l *Log) trim(c *Chunk) (snapshot []byte) {
	newestFirst := func(a, b register) int { return cmp.Compare(l.registers[b].at, l.registers[a].at) }
	sequences := 0
	for _, r := range slices.SortedFunc(maps.Keys(l.registers), newestFirst) {
		n := l.registers[r].n
		if !r.offset {
			sequences++
		}
		if r.offset && n < uint64(l.First()) || !r.offset && sequences > maxSequences {
			l.remember(c, r)
			delete(l.registers, r)
			continue
		}
		if r.offset {
			snapshot = r.append(snapshot, n)
		} else {
			snapshot = binary.BigEndian.AppendUint64(r.append(snapshot, uint64(l.registers[r].at)), n)
		}
	}
	return snapshot
}

func (r register) append(dst []byte, n uint64) []byte {
	var kind byte
	if r.offset {
		kind = 1
	}
	dst = append(append(dst, kind, byte(len(r.name))), r.name...)
	return binary.BigEndian.AppendUint64(dst, n)
}

// hold makes a chunk of the broker's own, which has one entry and takes one offset.
func (c *Chunk) hold(tracking []byte) {
	c.entries, c.End = 1, c.First+1
	c.data = append(binary.BigEndian.AppendUint32(nil, uint32(len(tracking))), tracking...)
}
