package keyed

import (
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/producer"
)

// maxKept bounds the buffer that is kept for each table's next value.
const maxKept = 64 << 10

// Tx is one run of a handler: what it reads and writes of one key. Nothing of it reaches the
// store before Commit.
type Tx struct {
	// Key is the message's or the timer's, if it has one.
	Key   string
	Keyed bool
	// Time is the message's or the timer's, and Now is how far event time has got.
	Time, Now int64
	// Late is set by a window that has closed before the message came.
	Late bool
	// Stray, if set after Begin, says why this store may not keep the key's state.
	Stray func() error
	// Fail is told why the run must not take effect.
	Fail func(error)

	store *Store // nil between runs
	slots []Slot
}

// Slot is the key's value in one table.
type Slot struct {
	// Value and Due are to be read only, and are zero and Never unless the key is Found.
	Value []byte
	Due   int64
	Found bool

	spec            *Spec
	number          int
	cell            id
	loaded, written bool
	buffers         [2][]byte // the first may be Value, and the second is free
}

// Begin starts a run, and gives up the last unless it was committed.
func (tx *Tx) Begin(s *Store, key string, keyed bool, at, now int64) {
	if tx.slots == nil {
		for number, t := range s.tables {
			if t.spec != nil {
				tx.slots = append(tx.slots, Slot{spec: t.spec, number: number})
			}
		}
	}
	for i := range tx.slots {
		tx.slots[i].loaded, tx.slots[i].written = false, false
	}
	tx.store, tx.Key, tx.Keyed, tx.Time, tx.Now, tx.Late, tx.Stray = s, key, keyed, at, now, false, nil
}

// BeginDue starts a run for the key that is due first, by the clock or by event time.
func (tx *Tx) BeginDue(s *Store, byClock bool, now int64) *Spec {
	a := &s.byEvent
	if byClock {
		a = &s.byClock
	}
	c := a.cell(0)
	tx.Begin(s, s.key(c), true, c.due, now)
	return s.tables[c.table].spec
}

// End follows a run, whether or not it was committed.
func (tx *Tx) End() { tx.store = nil }

// Slot finds the key in a table. If it cannot, the run fails and the slot belongs to no table.
func (tx *Tx) Slot(spec *Spec) *Slot {
	for i := range tx.slots {
		if s := &tx.slots[i]; s.spec == spec && tx.store != nil && tx.Keyed && tx.Stray == nil {
			if !s.loaded {
				s.loaded, s.cell, s.Value, s.Due = true, tx.store.find(s.number, tx.Key), nil, Never
				if s.Found = s.cell != 0; s.Found {
					c := tx.store.at(s.cell)
					s.Value, s.Due = tx.store.value(c), c.due
				}
			}
			return s
		}
	}
	switch {
	case tx.store != nil && !tx.Keyed:
		tx.Fail(errs.Errorf(producer.ErrInvalidMessage, "the message has no key, and the state %q is kept by key: send it with one, or set From.KeyFrom", spec.Name))
	case tx.store != nil && tx.Stray != nil:
		tx.Fail(tx.Stray())
	default:
		tx.Fail(errs.Invalid("the state %q is not in pipeline.Config.State, or is used after its handler has returned: list it there, and use it in the handler", spec.Name))
	}
	return &Slot{Due: Never}
}

// Buffer is empty, and is for making the argument of Set. It does not overlap Value.
func (s *Slot) Buffer() []byte { return s.buffers[1][:0] }

// Set keeps value.
func (s *Slot) Set(value []byte, due int64) {
	s.Value, s.Due, s.Found, s.written = value, due, true, true
	if cap(value) <= maxKept {
		s.buffers = [2][]byte{value, s.buffers[0]}
	}
}

// Delete removes the key.
func (s *Slot) Delete() { s.Value, s.Due, s.Found, s.written = nil, Never, false, s.cell != 0 }

func (s *Slot) change(key string) change {
	c := set(s.number, key, s.Value, s.Due)
	if !s.Found {
		c.op = opDelete
	}
	return c
}

// Changes adds what Commit would do, and says how much more memory the store would take.
func (tx *Tx) Changes(dst []byte) (changes []byte, growth int64) {
	for i := range tx.slots {
		s := &tx.slots[i]
		if !s.written {
			continue
		}
		if dst = s.change(tx.Key).appendTo(dst); s.Found {
			growth += int64(cellMemory + len(tx.Key) + len(s.Value))
		}
		if s.cell != 0 {
			growth -= int64(cellMemory + tx.store.at(s.cell).size)
		}
	}
	return dst, growth
}

// Commit changes the store.
func (tx *Tx) Commit() {
	store := tx.store
	store.mu.Lock()
	defer store.mu.Unlock()
	for i := range tx.slots {
		if s := &tx.slots[i]; s.written {
			to := s.change(tx.Key)
			if i := store.write(s.cell, &to); !store.at(i).dirty {
				store.at(i).dirty, store.dirty = true, append(store.dirty, i)
			}
		}
	}
	store.compact()
}
