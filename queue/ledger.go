package queue

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// ackDelay is the longest that an acknowledgement waits to share a frame with
// later ones. It is long enough for a busy reader to fill a batch first.
const ackDelay = 10 * time.Millisecond

type deliveryState uint8

const (
	open    deliveryState = iota // with the handler, or with the user under AckManual
	handled                      // waits for a checkpoint
	held                         // stays unacknowledged for now
	done                         // its acknowledgement is due
	gone                         // the broker has been told
	states
)

type entry struct {
	tag    uint64
	offset int64 // in a stream
	state  deliveryState
}

// A ledger tracks the unacknowledged deliveries of one channel. It lives and
// dies with that channel, so a tag can never reach another one.
//
// entries is sorted by tag, and count tallies it by state. Sending under mu is
// safe because writes to the connection never block.
type ledger struct {
	ch     *channel
	manual bool

	mu      sync.Mutex
	batch   int   // due acknowledgements that are sent without delay
	after   int64 // in a stream, the offset past the latest delivery
	entries []entry
	count   [states]int
	timer   *time.Timer
	armed   bool
	drained chan struct{} // if not nil, closed when nothing is open
}

func (l *ledger) add(tag uint64, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.after = append(l.entries, entry{tag, offset, open}), offset+1
	l.count[open]++
}

// resumeAt returns the first offset of a stream that is not done with, unless
// nothing was delivered.
func (l *ledger) resumeAt() (offset int64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.state < done {
			return e.offset, true
		}
	}
	return l.after, l.after > 0
}

// move changes a delivery's state, and reports whether it was in state from.
func (l *ledger) move(tag uint64, from, to deliveryState) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.set(tag, from, to) {
		return false
	}
	switch {
	case l.count[done] >= l.batch:
		l.sendAcks()
	case to == done && !l.armed:
		l.armed = true
		if l.timer == nil {
			l.timer = time.AfterFunc(ackDelay, l.flush)
		} else {
			l.timer.Reset(ackDelay)
		}
	}
	return true
}

func (l *ledger) reject(tag uint64, from deliveryState, requeue bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.set(tag, from, gone) {
		return false
	}
	err := l.ch.Reject(tag, requeue)
	l.sendAcks()
	return err == nil
}

func (l *ledger) set(tag uint64, from, to deliveryState) bool {
	i, found := slices.BinarySearchFunc(l.entries, tag, func(e entry, tag uint64) int { return cmp.Compare(e.tag, tag) })
	if !found || l.entries[i].state != from || l.ch.IsClosed() {
		return false
	}
	l.entries[i].state = to
	l.count[from]--
	l.count[to]++
	if l.drained != nil && l.count[open] == 0 {
		close(l.drained)
		l.drained = nil
	}
	return true
}

// commit acknowledges everything that waits for a checkpoint.
func (l *ledger) commit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.entries {
		if l.entries[i].state == handled {
			l.entries[i].state = done
		}
	}
	l.count[done], l.count[handled] = l.count[done]+l.count[handled], 0
	l.sendAcks()
}

func (l *ledger) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.armed = false
	l.sendAcks()
}

// sendAcks covers the settled prefix with one frame, and each due delivery past
// it with its own. An error means that the channel is gone, which the
// subscription learns by itself.
func (l *ledger) sendAcks() {
	var upTo uint64
	for len(l.entries) > 0 && l.entries[0].state >= done {
		if l.entries[0].state == done {
			upTo = l.entries[0].tag
		}
		l.count[l.entries[0].state]--
		l.entries = l.entries[1:]
	}
	if upTo != 0 {
		_ = l.ch.Ack(upTo, true)
	}
	if l.count[done]+l.count[gone] > 0 {
		l.entries = slices.DeleteFunc(l.entries, func(e entry) bool {
			if e.state == done {
				_ = l.ch.Ack(e.tag, false)
			}
			return e.state >= done
		})
		l.count[done], l.count[gone] = 0, 0
	}
}

func (l *ledger) tally() [states]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

// whenDrained returns a channel that is closed once no delivery is open.
func (l *ledger) whenDrained() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	drained := make(chan struct{})
	if l.count[open] == 0 {
		close(drained)
	} else {
		l.drained = drained
	}
	return drained
}
