package keyed

import (
	"bytes"
	"container/heap"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/warren/warren/internal/errs"
)

const (
	// cellChange is about what a key's change takes besides its bytes and its value's.
	cellChange = 4
	// pieceBytes is the size at which a snapshot's changes are handed on.
	pieceBytes = 128 << 10
)

type table struct {
	name   string
	kind   Kind
	count  int
	spec   *Spec   // nil unless the pipeline has it
	agenda *agenda // nil until the store is bound
}

// Store is one partition's state. It is restored, then bound, and then changed by one [Tx] at a
// time. Only Lookup may be called beside another method.
type Store struct {
	cells
	tables           []*table // by number
	byEvent, byClock agenda
	dirty            []id // those that have changed since the last snapshot, oldest first

	mu sync.RWMutex // is held to write cells, and by Lookup
}

func (s *Store) table(number int) *table {
	for len(s.tables) <= number {
		s.tables = append(s.tables, new(table))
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
			s.empty(c.table)
		case opSet, opSetDue, opDelete:
			if i := s.write(s.find(c.table, c.key), c); i != 0 && c.op == opDelete {
				s.free = append(s.free, i)
			}
		}
	}
	s.compact()
	return nil
}

// each gives a table's cells.
func (s *Store) each(table int) iter.Seq2[id, *cell] {
	return func(yield func(id, *cell) bool) {
		for i := 0; i < len(s.all) && s.tables[table].count > 0; i++ {
			if c := &s.all[i]; c.live && int(c.table) == table && !yield(id(i+1), c) {
				return
			}
		}
	}
}

// empty comes before the store is bound.
func (s *Store) empty(table int) {
	for i := range s.each(table) {
		s.free = append(s.free, s.write(i, &change{op: opDelete, table: table}))
	}
}

// write applies a change to its key's cell, if that has one, and gives the one that has changed.
func (s *Store) write(i id, to *change) id {
	t, due := s.tables[to.table], to.due
	switch {
	case i == 0 && to.op == opDelete:
		return 0
	case i == 0:
		i = s.add(to.table, to.key, to.value)
		t.count++
	case to.op == opDelete:
		s.remove(i)
		t.count, due = t.count-1, Never
	default:
		s.set(s.at(i), to.value)
	}
	if c := s.at(i); t.agenda == nil {
		c.due = due
	} else if due != c.due {
		t.agenda.move(i, due)
	}
	return i
}

// Memory is about how much the state takes.
func (s *Store) Memory() int64 { return s.bytes + s.count*cellMemory }

// Live is about the size of a whole snapshot.
func (s *Store) Live() int64 { return s.bytes + s.count*cellChange }

// TakeMarks removes what [AppendMark] has stored, and gives it.
func (s *Store) TakeMarks() map[string][]byte {
	s.table(0)
	marks := map[string][]byte{}
	for _, c := range s.each(0) {
		marks[strings.Clone(s.key(c))] = bytes.Clone(s.value(c))
	}
	s.empty(0)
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
			s.empty(number)
			t.name = spec.Name
			changes = change{op: opEmpty, table: number}.appendTo(t.define(changes, number))
		case t.kind != spec.Kind && t.count > 0:
			return nil, errs.Invalid("the state %q is stored as the kind %q, and the pipeline has it as %q: give the new one another name, and list state.Drop(%[1]q) to delete the old", t.name, t.kind, spec.Kind)
		default:
			t.name, t.kind, t.spec = spec.Name, spec.Kind, spec
			changes = t.define(changes, number)
		}
	}
	for _, t := range s.tables {
		if t.spec == nil && t.count > 0 {
			return nil, errs.Invalid("the state %q is stored, and is not in pipeline.Config.State: put it back, or list state.Drop(%[1]q) to delete it", t.name)
		}
		if t.agenda = &s.byEvent; t.kind == ClockTimer {
			t.agenda = &s.byClock
		}
	}
	s.byEvent.cells, s.byClock.cells = &s.cells, &s.cells
	for i := range s.all {
		if c := &s.all[i]; c.due != Never {
			s.tables[c.table].agenda.Push(id(i + 1))
		}
	}
	heap.Init(&s.byEvent)
	heap.Init(&s.byClock)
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
		to := set(int(c.table), s.key(c), s.value(c), c.due)
		if !c.live {
			to.op = opDelete
		}
		if piece = to.appendTo(piece); len(piece) >= pieceBytes {
			err, piece = emit(piece), piece[:0]
		}
	}
	for _, i := range s.dirty {
		c := s.at(i)
		if c.dirty = false; !whole && err == nil {
			add(c)
		}
		if !c.live {
			s.free = append(s.free, i)
		}
	}
	s.dirty = s.dirty[:0]
	for number := 1; whole && number < len(s.tables); number++ {
		piece = s.tables[number].define(piece, number)
	}
	for i := 0; whole && err == nil && i < len(s.all); i++ {
		if c := &s.all[i]; c.live {
			add(c)
		}
	}
	if err != nil {
		return err
	}
	return emit(piece)
}

// Lookup gives a copy of a key's value, once the store is bound.
func (s *Store) Lookup(spec *Spec, key string) (value []byte, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	i := s.find(slices.IndexFunc(s.tables, func(t *table) bool { return t.spec == spec }), key)
	if i == 0 {
		return nil, false
	}
	return bytes.Clone(s.value(s.at(i))), true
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
	for number, t := range s.tables {
		var items []Item
		for _, c := range s.each(number) {
			items = append(items, Item{t.name, s.key(c), t.kind, s.value(c), c.due})
		}
		slices.SortFunc(items, func(a, b Item) int { return strings.Compare(a.Key, b.Key) })
		for _, item := range items {
			if !yield(item) {
				return
			}
		}
	}
}
