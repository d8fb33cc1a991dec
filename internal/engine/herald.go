package engine

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/cut"
	"github.com/warren/warren/superstream"
)

// maxTold bounds the pairs of partition and filter value that a herald remembers.
const maxTold = 1 << 16

// herald puts a cut on a partition's messages until one that has it is stored. It does so
// for each filter value, since a consumer with a filter gets only some of the chunks.
type herald struct {
	cut    *cut.Switch
	stream string
	told   []atomic.Bool // by partition, for messages with no filter value

	seed     maphash.Seed
	mu       sync.RWMutex
	filtered map[uint64]bool
}

// newHerald returns nil for an empty cut.
func newHerald(s *cut.Switch, stream string, partitions int) *herald {
	if s.Cut.Encode(stream) == nil {
		return nil
	}
	return &herald{cut: s, stream: stream, told: make([]atomic.Bool, partitions), seed: maphash.MakeSeed(), filtered: map[uint64]bool{}}
}

// owes reports whether a message needs the cut in a partition.
func (h *herald) owes(index int, filter string) bool {
	if filter == "" && index < len(h.told) {
		return !h.told[index].Load()
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	return !h.filtered[maphash.String(h.seed, filter)+uint64(index)]
}

func (h *herald) tell(index int, filter string) {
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

// announce gives the properties and the outcome of a message that is to carry the cut.
func (p *Producer) announce(h *herald, indexes []int, filter string, own *superstream.Properties, o outcome) (*superstream.Properties, outcome) {
	var properties superstream.Properties
	if own != nil {
		properties = *own
	}
	annotations := map[string]any{}
	maps.Copy(annotations, properties.DeliveryAnnotations)
	var c cut.Cut
	for _, index := range indexes {
		c = c.Max(h.cut.For(index))
	}
	if encoded := c.Encode(h.stream); encoded != nil {
		annotations[amqp10.CutAnnotation] = encoded
	}
	properties.DeliveryAnnotations = annotations
	return &properties, outcome{notify: func(r Result) {
		if r.Err == nil && !r.Duplicate {
			for _, index := range indexes {
				h.tell(index, filter)
			}
		}
		p.report(o, r)
	}}
}
