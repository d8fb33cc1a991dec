package growth

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// maxTold bounds the pairs of partition and filter value that an injector remembers.
const maxTold = 1 << 16

// Injector puts a barrier on a partition's messages until one that has it is stored. It does so
// for each filter value, since a consumer with a filter gets only some of the chunks. It is
// safe for concurrent use.
type Injector struct {
	barrier *Switch
	stream  string
	told    []atomic.Bool // by partition, for messages with no filter value

	seed     maphash.Seed
	mu       sync.RWMutex
	filtered map[uint64]bool
}

// newInjector returns nil for an empty barrier.
func newInjector(s *Switch, stream string, partitions int) *Injector {
	if s.Barrier.Encode(stream) == nil {
		return nil
	}
	return &Injector{barrier: s, stream: stream, told: make([]atomic.Bool, partitions), seed: maphash.MakeSeed(), filtered: map[uint64]bool{}}
}

// Owes reports whether a message needs the barrier in a partition.
func (h *Injector) Owes(index int, filter string) bool {
	if filter == "" && index < len(h.told) {
		return !h.told[index].Load()
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	return !h.filtered[maphash.String(h.seed, filter)+uint64(index)]
}

// Tell says that a message with the barrier is stored in a partition.
func (h *Injector) Tell(index int, filter string) {
	if filter == "" && index < len(h.told) {
		h.told[index].Store(true)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.filtered) >= maxTold {
		clear(h.filtered)
	}
	h.filtered[maphash.String(h.seed, filter)+uint64(index)] = true
}

// Annotation gives the encoded barrier for a message that goes to some partitions, or nil if it
// has nothing to wait for.
func (h *Injector) Annotation(indexes []int) []byte {
	var c Barrier
	for _, index := range indexes {
		c = c.Max(h.barrier.For(index))
	}
	return c.Encode(h.stream)
}
