package telemetry

import (
	"sync"

	"go.opentelemetry.io/otel/metric"
)

// maxPlaces bounds a labelCache, which starts again when it is full.
const maxPlaces = 4096

// placeLabels is a place's attributes in the forms that instruments take.
type placeLabels struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// labelCache spares frequent measurements the sorting and allocating of their attributes.
type labelCache struct {
	mu    sync.RWMutex
	known map[place]placeLabels
}

func (c *labelCache) labels(at place) placeLabels {
	c.mu.RLock()
	labels, known := c.known[at]
	c.mu.RUnlock()
	if known {
		return labels
	}
	set := at.labels()
	labels = placeLabels{[]metric.AddOption{set}, []metric.RecordOption{set}}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil || len(c.known) >= maxPlaces {
		c.known = map[place]placeLabels{}
	}
	c.known[at] = labels
	return labels
}
