package keyed

import (
	"bytes"
	"container/heap"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warren/warren/internal/errs"
)

const (
	// cellMemory is about what a key takes besides its bytes and its value's, and cellChange what its change does.
	cellMemory, cellChange = 96, 4
	// pieceBytes is the size at which a snapshot's changes are handed on.
	pieceBytes = 128 << 10
)

// cell is one key of a table. Its key's bytes never change, since the table's map shares them.
type cell struct {
	data           []byte // the key and the value
	due            int64
	keySize, place int32 // place is in its agenda, if it is due
	table          uint16
	dirty, deleted bool
}

func (c *cell) key() string   { return unsafe.String(unsafe.SliceData(c.data), c.keySize) }
func (c *cell) value() []byte { return c.data[c.keySize:] }

type table struct {
	name   string
	kind   Kind
	cells  map[string]*cell
	spec   *Spec   // nil unless the pipeline has it
	agenda *agenda // nil until the store is bound
}

// Store is one partition's state. It is restored, then bound, and then changed by one [Tx] at a
// time. Only Lookup and Memory may be called beside another method.
type Store struct {
	tables           []*table // by number
	byEvent, byClock agenda
	dirty            []*cell // those that have changed since the last snapshot, oldest first
	cells, bytes     int64
	memory           atomic.Int64

	mu sync.RWMutex // is held to write cells, and by Lookup
}

func (s *Store) table(number int) *table {
	for len(s.tables) <= number {
		s.tables = append(s.tables, &table{cells: map[string]*cell{}})
	}
	return s.tables[number]
}

// Restore applies stored changes. Applying them again, with all that followed, does no harm.
func (s *Store) Restore(changes []byte) (err error) {
	for c := new(change); len(changes) > 0; {
		if changes, err = c.parse(changes); err != nil {
			return err
		}
		switch t := s.table(c.table); c.op {
		case opDefine:
			t.name, t.kind = strings.Clone(c.key), Kind(c.value[0])
		case opEmpty:
			s.empty(t)
		case opSet, opSetDue, opDelete:
			s.write(t, t.cells[c.key], c)
		}
	}
	s.measure()
	return nil
}

func (s *Store) empty(t *table) {
	for _, c := range t.cells {
		s.cells, s.bytes = s.cells-1, s.bytes-int64(len(c.data))
	}
	t.cells = map[string]*cell{}
}

// write applies a change to its key's cell, which may be nil, and gives the one that has changed.
func (s *Store) write(t *table, c *cell, to *change) *cell {
	size := len(to.key) + len(to.value)
	switch {
	case c == nil && to.op == opDelete:
		return nil
	case c == nil:
		c = &cell{due: Never, keySize: int32(len(to.key)), table: uint16(to.table)}
		s.cells++
	case to.op == opDelete:
		delete(t.cells, to.key)
		t.agenda.move(c, Never)
		s.cells, s.bytes = s.cells-1, s.bytes-int64(len(c.data))
		c.data, c.deleted = []byte(to.key), true
		return c
	}
	s.bytes += int64(size - len(c.data))
	if c.data == nil || size > cap(c.data) || 2*size+16 < cap(c.data) {
		c.data = append(make([]byte, 0, (size+7)&^7), to.key...)
		t.cells[c.key()] = c
	}
	c.data = append(c.data[:c.keySize], to.value...)
	t.agenda.move(c, to.due)
	return c
}

func (s *Store) measure() { s.memory.Store(s.bytes + s.cells*cellMemory) }

// Memory is about how much the state takes.
func (s *Store) Memory() int64 { return s.memory.Load() }

// Live is about the size of a whole snapshot.
func (s *Store) Live() int64 { return s.bytes + s.cells*cellChange }

// TakeMarks removes what [AppendMark] has stored, and gives it.
func (s *Store) TakeMarks() map[string][]byte {
	marks := map[string][]byte{}
	for name, c := range s.table(0).cells {
		marks[name] = c.value()
	}
	s.empty(s.tables[0])
	s.measure()
	return marks
}

// Bind ends restoring. It gives each spec a table, and returns the changes that this has made.
func (s *Store) Bind(specs []*Spec) (changes []byte, err error) {
	s.table(0)
	for _, spec := range specs {
		number := slices.IndexFunc(s.tables, func(t *table) bool { return t.name == spec.Name })
		if number < 0 {
			number = len(s.tables)
		}
		switch t := s.table(number); {
		case number >= maxTables:
			return nil, errs.Invalid("the state has had over %d names: reset the group to first", maxTables)
		case spec.Kind == Dropped:
			s.empty(t)
			t.name = spec.Name
			changes = change{op: opEmpty, table: number}.appendTo(t.define(changes, number))
		case t.kind != spec.Kind && len(t.cells) > 0:
			return nil, errs.Invalid("the state %q is stored as the kind %q, and the pipeline has it as %q: give the new one another name, and list state.Drop(%[1]q) to delete the old", t.name, t.kind, spec.Kind)
		default:
			t.name, t.kind, t.spec = spec.Name, spec.Kind, spec
			changes = t.define(changes, number)
		}
	}
	for _, t := range s.tables {
		if t.spec == nil && len(t.cells) > 0 {
			return nil, errs.Invalid("the state %q is stored, and is not in pipeline.Config.State: put it back, or list state.Drop(%[1]q) to delete it", t.name)
		}
		if t.agenda = &s.byEvent; t.kind == ClockTimer {
			t.agenda = &s.byClock
		}
		for _, c := range t.cells {
			if c.due != Never {
				t.agenda.Push(c)
			}
		}
	}
	heap.Init(&s.byEvent)
	heap.Init(&s.byClock)
	s.measure()
	return changes, nil
}

func (t *table) define(dst []byte, number int) []byte {
	return change{op: opDefine, table: number, key: t.name, value: []byte{byte(t.kind)}}.appendTo(dst)
}

// Due gives the earliest times at which a key is due, by event time and by the clock.
func (s *Store) Due() (event, clock int64) { return s.byEvent.due(), s.byClock.due() }

// Snapshot hands on, in pieces, changes that make the whole state, or else that bring the last
// snapshot up to date. The first piece starts with some of the caller's.
func (s *Store) Snapshot(piece []byte, whole bool, emit func(changes []byte) error) (err error) {
	add := func(c *cell) {
		to := set(int(c.table), c.key(), c.value(), c.due)
		if c.deleted {
			to.op = opDelete
		}
		if piece = to.appendTo(piece); len(piece) >= pieceBytes {
			err, piece = emit(piece), piece[:0]
		}
	}
	for _, c := range s.dirty {
		if c.dirty = false; !whole && err == nil {
			add(c)
		}
	}
	s.dirty = nil
	for number := 1; whole && number < len(s.tables); number++ {
		piece = s.tables[number].define(piece, number)
		for _, c := range s.tables[number].cells {
			if err == nil {
				add(c)
			}
		}
	}
	if err != nil {
		return err
	}
	return emit(piece)
}

// Lookup gives a copy of a key's value, once the store is bound.
func (s *Store) Lookup(spec *Spec, key string) (value []byte, due int64, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, t := range s.tables {
		if c := t.cells[key]; c != nil && t.spec == spec {
			return bytes.Clone(c.value()), c.due, true
		}
	}
	return nil, Never, false
}

// Item is one key of one table.
type Item struct {
	Name, Key string
	Kind      Kind
	Value     []byte
	Due       int64
}

// All gives each table's keys in order. It shares their bytes.
func (s *Store) All(yield func(Item) bool) {
	for _, t := range s.tables {
		for _, key := range slices.Sorted(maps.Keys(t.cells)) {
			if c := t.cells[key]; !yield(Item{t.name, key, t.kind, c.value(), c.due}) {
				return
			}
		}
	}
}
