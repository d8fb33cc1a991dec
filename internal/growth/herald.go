package growth

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// maxTold bounds the pairs of partition and filter value that a herald remembers.
const maxTold = 1 << 16

// Herald puts a cut on a partition's messages until one that has it is stored. It does so
// for each filter value, since a consumer with a filter gets only some of the chunks. It is
// safe for concurrent use.
type Herald struct {
	cut    *Switch
	stream string
	told   []atomic.Bool // by partition, for messages with no filter value

	seed     maphash.Seed
	mu       sync.RWMutex
	filtered map[uint64]bool
}

// newHerald returns nil for an empty cut.
func newHerald(s *Switch, stream string, partitions int) *Herald {
	if s.Cut.Encode(stream) == nil {
		return nil
	}
	return &Herald{cut: s, stream: stream, told: make([]atomic.Bool, partitions), seed: maphash.MakeSeed(), filtered: map[uint64]bool{}}
}

// Owes reports whether a message needs the cut in a partition.
func (h *Herald) Owes(index int, filter string) bool {
	if filter == "" && index < len(h.told) {
		return !h.told[index].Load()
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	return !h.filtered[maphash.String(h.seed, filter)+uint64(index)]
}

// Tell says that a message with the cut is stored in a partition.
func (h *Herald) Tell(index int, filter string) {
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

// Annotation gives the encoded cut for a message that goes to some partitions, or nil if it
// has nothing to wait for.
func (h *Herald) Annotation(indexes []int) []byte {
	var c Cut
	for _, index := range indexes {
		c = c.Max(h.cut.For(index))
	}
	return c.Encode(h.stream)
}
