package conn

import (
	"sync/atomic"
	"time"
)

const (
	// framesPerTrip is how many small frames a publisher sends in the time that
	// one takes to be confirmed.
	framesPerTrip = 3
	// minHold and maxHold bound the wait between two of them. It also ends once
	// everything is confirmed.
	minHold = 2 * time.Millisecond
	maxHold = 50 * time.Millisecond
	// gatherStep is how often the sources that are gathering are asked, all at once.
	gatherStep = int64(10 * time.Millisecond)
)

// pace spaces out a busy publisher's frames. The broker makes a chunk of each,
// so a frame for every few messages costs it, and every consumer, far more than
// the wait saves. It never holds back a publisher with nothing in flight.
type pace struct {
	next     int64 // clock reading at which another frame may go; the writer's
	askAgain int64 // the same for a source that is gathering
	total    int64 // entries sent; the writer's

	// One frame at a time is timed. The writer sets timedAt and then timed, and
	// the reader clears timed.
	timed, timedAt atomic.Int64 // the total after that frame, and when it left
	confirmed      int64        // entries answered; the reader's
	trip           atomic.Int64
}

func (p *pace) sent(entries int, full bool, now int64) {
	p.total += int64(entries)
	if p.timed.Load() == 0 {
		p.timedAt.Store(now)
		p.timed.Store(p.total)
	}
	p.next = now
	if !full {
		p.next += min(max(p.trip.Load()/framesPerTrip, int64(minHold)), int64(maxHold))
	}
}

func (p *pace) gathering(now int64) { p.askAgain = now - now%gatherStep + gatherStep }

func (p *pace) answered(entries int, now int64) {
	p.confirmed += int64(entries)
	if timed := p.timed.Load(); timed != 0 && p.confirmed >= timed {
		// One slow confirm must not hold back the frames after it, so the estimate rises slowly.
		took, trip := now-p.timedAt.Load(), p.trip.Load()
		p.trip.Store(min(took, trip+(took-trip)/4))
		p.timed.Store(0)
	}
}
