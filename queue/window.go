package queue

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
)

// DefaultWindowSize is how many ids a [Window] holds unless told otherwise.
const DefaultWindowSize = 100_000

// A Window remembers the most recent message ids of one or many queues; equal
// ids from two queues are different messages. It keeps a 128-bit hash of each,
// about 70 bytes of memory and 16 when saved. It is safe for concurrent use, and
// the zero value holds DefaultWindowSize ids.
type Window struct {
	mu   sync.Mutex
	size int
	ring []windowKey // oldest at next, once it is full
	next int
	// slots maps each live key to its place in ring. A ring entry that slots
	// does not point to was forgotten.
	slots map[windowKey]int
}

type windowKey [16]byte

// NewWindow returns an empty window for size ids.
func NewWindow(size int) *Window { return &Window{size: size} }

func keyOf(queue, id string) windowKey {
	var buf [128]byte
	text := append(append(binary.AppendUvarint(buf[:0], uint64(len(queue))), queue...), id...)
	sum := sha256.Sum256(text)
	return windowKey(sum[:len(windowKey{})])
}

// Add records an id, dropping the oldest one if the window is full. It reports
// false if the id was there already.
func (w *Window) Add(queue, id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.insert(keyOf(queue, id))
}

// Contains reports whether an id is in the window.
func (w *Window) Contains(queue, id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, ok := w.slots[keyOf(queue, id)]
	return ok
}

// Len returns the number of ids in the window.
func (w *Window) Len() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.slots)
}

func (w *Window) insert(key windowKey) bool {
	if _, ok := w.slots[key]; ok {
		return false
	}
	if w.slots == nil {
		w.slots = map[windowKey]int{}
	}
	if w.size <= 0 {
		w.size = DefaultWindowSize
	}
	if len(w.ring) < w.size {
		w.ring = append(w.ring, key)
	} else if w.live(w.next) {
		delete(w.slots, w.ring[w.next])
	}
	w.ring[w.next], w.slots[key] = key, w.next
	w.next = (w.next + 1) % w.size
	return true
}

func (w *Window) live(slot int) bool {
	at, ok := w.slots[w.ring[slot]]
	return ok && at == slot
}

// forgetLast drops the n ids that were added last.
func (w *Window) forgetLast(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range min(n, len(w.ring)) {
		if slot := (w.next - 1 - i + len(w.ring)) % len(w.ring); w.live(slot) {
			delete(w.slots, w.ring[slot])
		}
	}
}

// A saved window is windowMagic, whose last byte is the format's version, then
// the keys from oldest to newest, then a CRC-32 of all that.
const windowMagic = "WDW\x01"

// MarshalBinary returns the window's state, for saving with a checkpoint.
func (w *Window) MarshalBinary() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	out := append(make([]byte, 0, 8+len(w.slots)*len(windowKey{})), windowMagic...)
	for i := range w.ring {
		if slot := (w.next + i) % len(w.ring); len(w.slots) == len(w.ring) || w.live(slot) {
			out = append(out, w.ring[slot][:]...)
		}
	}
	return binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out)), nil
}

// UnmarshalBinary replaces the window's ids with saved ones, keeping the newest
// if they do not all fit. No data makes it empty.
func (w *Window) UnmarshalBinary(data []byte) error {
	if len(data) > 0 {
		end := len(data) - crc32.Size
		switch {
		case end < len(windowMagic) || !bytes.HasPrefix(data, []byte(windowMagic[:3])):
			return errors.New("queue: this is not a saved deduplication window")
		case data[3] != windowMagic[3]:
			return fmt.Errorf("queue: the saved window has version %d, and this program reads version %d", data[3], windowMagic[3])
		case (end-len(windowMagic))%len(windowKey{}) != 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]):
			return errors.New("queue: the saved window is damaged")
		}
		data = data[len(windowMagic):end]
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ring, w.next, w.slots = nil, 0, nil
	for key := range slices.Chunk(data, len(windowKey{})) {
		w.insert(windowKey(key))
	}
	return nil
}
