package consumer

import (
	"sync"
	"sync/atomic"

	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/consumer/internal/group"
)

// partition is the side of a partition's loop that others see: its mailbox, its
// gate, and what it has last said of itself.
type partition struct {
	name     string
	index    int
	position Position
	late     bool // it was added during the run
	gate     dispatch.Gate
	retries  atomic.Int64
	seat     *group.Seat // nil without a group
	tracker  tracker
	passed   atomic.Int64         // as far as a held message has found out, all before it is done with
	waits    atomic.Pointer[wait] // what its next message is held for

	events   chan event
	gone     chan struct{} // closed when the loop takes no more events
	complete bool          // all up to the run's end is handled and committed; set before that

	mu   sync.Mutex
	said report
}

// report is what a loop says of itself.
type report struct {
	phase     phase
	joined    bool    // it has been in place in its group
	bounds    *bounds // once they are fixed
	term      *term   // the latest that has opened
	connected bool
	trouble   error
}

func newPartition(name string, index int, position Position, late bool) *partition {
	return &partition{name: name, index: index, position: position, late: late, events: make(chan event, 16), gone: make(chan struct{})}
}

// post gives the loop an event, unless it has ended.
func (p *partition) post(e event) {
	select {
	case p.events <- e:
	case <-p.gone:
	}
}

func (p *partition) report() report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.said
}

// owned returns the current term, or nil.
func (p *partition) owned() *term {
	if t := p.report().term; t != nil && t.assigned.Load() {
		return t
	}
	return nil
}

func (p *partition) status() PartitionStatus {
	r := p.report()
	s := PartitionStatus{
		Partition: p.name, Connected: r.connected, Err: r.trouble, Handled: -1, Committed: -1,
		Paused: p.gate.Has(dispatch.Paused), Parked: p.gate.Has(dispatch.Parked), Retries: p.retries.Load(),
	}
	if w := p.waits.Load(); w != nil {
		s.WaitsFor, s.WaitsForOffset = w.partition, w.offset
	}
	if t := r.term; t != nil {
		s.Owned, s.Handled, s.Committed, s.BufferedBytes = t.assigned.Load(), t.dispatcher.Handled(), t.committed.Load(), t.feed.Buffered()
		if f := t.dispatcher.Failing(); f != nil && s.Owned && (s.Err == nil || s.Parked) {
			s.Err = (*HandlerError)(f)
		}
	}
	return s
}
