package keyed

import (
	"hash/maphash"
	"unsafe"
)

// Millions of keys in a Go map cost more in garbage collection and in snapshots than all else
// that a pipeline does, so cells have no pointers, and lie in the order in which they were made.

const (
	// cellMemory is about what a key takes besides its bytes and its value's.
	cellMemory = 72
	// A page is as large as all before it, within these, unless one cell needs more.
	minPage, maxPage = 1 << 10, 1 << 20
	minSlots         = 16
)

// id is a cell's place among all, plus 1, so that 0 is none.
type id uint32

// cell is one key of one table. Its bytes are the key and then the value. Those of the key are
// never written again, so they can be shared.
type cell struct {
	due                 int64
	page, at            uint32
	keySize, size, room uint32
	hash                uint32
	place               uint32 // in its agenda, if it is due
	table               uint16
	live, dirty         bool
}

// cells is a hash table with linear probing.
type cells struct {
	all   []cell
	free  []id
	slots []uint64 // a hash above an id, or 0; there is a power of two of them
	pages [][]byte

	count int64 // of the live cells
	bytes int64 // of their keys and values
	held  int64 // by the pages
	kept  int64 // how much more than bytes they held when they were last compacted
}

var seed = maphash.MakeSeed()

func hashOf(table int, key string) uint32 { return uint32(maphash.String(seed, key)) + uint32(table) }

func (h *cells) at(i id) *cell { return &h.all[i-1] }

func (h *cells) data(c *cell) []byte { return h.pages[c.page][c.at : c.at+c.size : c.at+c.size] }

func (h *cells) key(c *cell) string { return unsafe.String(unsafe.SliceData(h.data(c)), c.keySize) }

func (h *cells) value(c *cell) []byte { return h.data(c)[c.keySize:] }

func (h *cells) find(table int, key string) id {
	if h.count == 0 {
		return 0
	}
	hash, mask := hashOf(table, key), uint32(len(h.slots)-1)
	for s := hash & mask; h.slots[s] != 0; s = (s + 1) & mask {
		if i := id(h.slots[s]); uint32(h.slots[s]>>32) == hash && int(h.at(i).table) == table && h.key(h.at(i)) == key {
			return i
		}
	}
	return 0
}

// add makes a cell for a key that has none.
func (h *cells) add(table int, key string, value []byte) (i id) {
	if n := len(h.free); n > 0 {
		i, h.free = h.free[n-1], h.free[:n-1]
	} else {
		h.all = append(h.all, cell{})
		i = id(len(h.all))
	}
	c := h.at(i)
	*c = cell{due: Never, hash: hashOf(table, key), table: uint16(table), live: true}
	h.place(c, key, value)
	if h.count, h.bytes = h.count+1, h.bytes+int64(c.size); 4*h.count > 3*int64(len(h.slots)) {
		former := h.slots
		h.slots = make([]uint64, max(2*len(former), minSlots))
		for _, slot := range former {
			h.index(slot)
		}
	}
	h.index(uint64(c.hash)<<32 | uint64(i))
	return i
}

func (h *cells) index(slot uint64) {
	mask := uint32(len(h.slots) - 1)
	s := uint32(slot>>32) & mask
	for slot != 0 && h.slots[s] != 0 {
		s = (s + 1) & mask
	}
	h.slots[s] |= slot
}

// place gives a cell new bytes, with some room for the value to grow.
func (h *cells) place(c *cell, key string, value []byte) {
	size := len(key) + len(value)
	room, last := (size+len(value)/8+4)&^3, len(h.pages)-1
	if last < 0 || cap(h.pages[last])-len(h.pages[last]) < room {
		page := make([]byte, 0, max(room, int(min(max(h.held, minPage), maxPage))))
		if room > maxPage/8 { // The rest of a page might fit nothing.
			page = make([]byte, 0, room)
		}
		h.pages, h.held, last = append(h.pages, page), h.held+int64(cap(page)), last+1
	}
	at := len(h.pages[last])
	h.pages[last] = append(append(h.pages[last], key...), value...)[:at+room]
	c.page, c.at, c.keySize, c.size, c.room = uint32(last), uint32(at), uint32(len(key)), uint32(size), uint32(room)
}

func (h *cells) set(c *cell, value []byte) {
	size := c.keySize + uint32(len(value))
	if h.bytes += int64(size) - int64(c.size); size > c.room {
		h.place(c, h.key(c), value)
		return
	}
	c.size = size
	copy(h.value(c), value)
}

// remove takes a cell out of the index. It keeps its key until it is freed.
func (h *cells) remove(i id) {
	c, mask := h.at(i), uint32(len(h.slots)-1)
	h.count, h.bytes, c.size, c.live = h.count-1, h.bytes-int64(c.size), c.keySize, false
	hole := c.hash & mask
	for id(h.slots[hole]) != i {
		hole = (hole + 1) & mask
	}
	for s := (hole + 1) & mask; h.slots[s] != 0; s = (s + 1) & mask {
		if home := uint32(h.slots[s] >> 32); (s-home)&mask >= (s-hole)&mask { // It would not be found past the hole.
			h.slots[hole], hole = h.slots[s], s
		}
	}
	h.slots[hole] = 0
}

// compact moves the bytes that are in use to new pages, once the pages have much else.
func (h *cells) compact() {
	if h.held < h.bytes+h.bytes/2+8*int64(len(h.all))+h.kept+2*maxPage {
		return
	}
	former := *h
	h.pages, h.held, h.kept = nil, 0, 0
	for i := range h.all {
		if c := &h.all[i]; c.live || c.dirty {
			h.place(c, former.key(c), former.value(c))
		}
	}
	h.kept = h.held - h.bytes
}
