package producer

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/errs"
)

// blockSize is the usual size of the buffers that messages are encoded into.
const blockSize = 64 << 10

// lane holds one partition's unconfirmed messages, in order.
//
// Invariants, under mu: head <= sent <= ready <= tail, each on the boundary of
// an entry, and ids rise from head to tail. A new link sends again from head,
// so the broker never sees a gap, and drops what it already has.
type lane struct {
	p    *Producer
	name string
	pack chan struct{} // wakes the packer; nil without sub-entries

	mu sync.Mutex
	records
	sent     uint64 // the records before it have left on the current link
	ready    uint64 // those before it are entries that can be sent
	everSent uint64 // those before it have left on some link
	packing  uint64 // those before it are, or have been, with the packer
	entries  int    // between head and ready, when packing
	bytes    int
	filling  *bufpool.Buffer // the block that the next message goes into
	filtered bool            // a message has had a filter value

	lastID  uint64 // of the latest message
	resumed uint64 // the broker had this id under the name at the start

	link    *link
	trouble error // why there is no link
	err     error // final
	flushes []flush
}

// flush waits for the records before end.
type flush struct {
	end  uint64
	done chan struct{}
}

// outgoing is a message that has been checked and measured.
type outgoing struct {
	labels   amqp10.Labels
	body     []byte
	encoded  []byte // set, in place of the body, when there are properties
	size     int    // of the encoding
	sequence uint64
	id       uint64 // set by the lane that takes it
}

func (m *outgoing) cost() int { return m.size + len(m.labels.Filter) + recordCost }

// add takes a message whose cost has been reserved. If it returns an error,
// the reservation is still the caller's.
func (l *lane) add(m *outgoing, o outcome) error {
	l.mu.Lock()
	switch {
	case l.err != nil || l.p.closing.Load():
		defer l.mu.Unlock()
		return l.refusal()
	case m.sequence == 0:
		if l.lastID == 0 && l.p.cfg.Name != "" {
			l.lastID = numberAfter(l.resumed)
		}
		l.lastID++
	case m.sequence < clockIDs && l.resumed >= clockIDs:
		defer l.mu.Unlock()
		return errs.Errorf(ErrSequence, "the name %q has been used in partition %q without sequences, or with ones from %d up, so sequence %d would pass for stored: use another name",
			l.p.cfg.Name, l.name, uint64(clockIDs), m.sequence)
	case m.sequence <= l.lastID:
		defer l.mu.Unlock()
		return errs.Errorf(ErrSequence, "sequence %d follows %d in partition %q: sequences must rise, so send them in order from one goroutine", m.sequence, l.lastID, l.name)
	default:
		if l.lastID = m.sequence; m.sequence <= l.resumed {
			l.p.report(o, Result{Partition: l.name, Sequence: m.sequence, Duplicate: true})
			l.mu.Unlock()
			l.p.room.give(m.cost())
			return nil
		}
	}

	data := l.encode(m)
	m.id = l.lastID
	r := l.push()
	r.id, r.data, r.outcome, r.span = l.lastID, data, o, 1
	r.accepted, r.cost = l.p.ticks.Load(), int32(m.cost())
	if l.bytes += m.cost(); m.labels.Filter != "" {
		r.filtered, l.filtered = true, true
	}
	if l.pack != nil {
		l.wakePacker()
	} else if l.ready = l.tail; l.link != nil {
		l.link.publisher.Wake()
	}
	l.mu.Unlock()
	return nil
}

// withdraw takes back a message, unless it has left or is in a sub-entry.
func (l *lane) withdraw(id uint64, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, found := l.index(id, l.tail)
	if !found || at < l.everSent || l.pack != nil && at < max(l.ready, l.packing) {
		return
	}
	r := l.remove(at)
	l.ready = min(l.ready, l.tail)
	for i := range l.flushes {
		if l.flushes[i].end > at {
			l.flushes[i].end--
		}
	}
	l.p.report(r.outcome, Result{Partition: l.name, Sequence: id, Err: &SendError{Partition: l.name, Err: cause}})
	l.settled(int(r.cost))
}

func (l *lane) refusal() error {
	if l.p.closing.Load() {
		return errProducerClosed
	}
	return fmt.Errorf("partition %q has failed: %w", l.name, l.err)
}

// encode writes the message's entry into the block being filled.
func (l *lane) encode(m *outgoing) []byte {
	need := 2 + len(m.labels.Filter) + 4 + m.size
	if l.filling == nil || cap(l.filling.B)-len(l.filling.B) < need {
		l.retireBlock()
		// Blocks hold several messages, to waste little at their ends, but all
		// the lanes' part-filled ones must stay small beside the buffer.
		l.filling = bufpool.Get(max(need, min(max(blockSize, 8*need), int(l.p.maxBlock.Load()))))
	}
	b, start := l.filling.B, len(l.filling.B)
	if filter := m.labels.Filter; filter != "" {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(filter))), filter...)
	}
	b = binary.BigEndian.AppendUint32(b, uint32(m.size))
	if m.encoded != nil {
		b = append(b, m.encoded...)
	} else {
		b = amqp10.AppendPlain(b, m.labels, m.body)
	}
	l.filling.B = b
	return b[start:]
}

// retireBlock hands the block being filled to the last record that uses it.
func (l *lane) retireBlock() {
	switch {
	case l.filling == nil:
	case l.head == l.tail || l.pack != nil && l.ready == l.tail:
		l.filling.Put()
	default:
		l.at(l.tail - 1).block = l.filling
	}
	l.filling = nil
}

// settle reports and drops the entry at the head. It returns the cost to give
// to settled once a run of them is done.
func (l *lane) settle(failure *SendError) (cost int) {
	for range l.at(l.head).span {
		r := l.at(l.head)
		cost += int(r.cost)
		if failure != nil {
			l.p.report(r.outcome, Result{Partition: l.name, Sequence: r.id, Err: failure})
		} else if r.callback != nil || r.notify != nil {
			l.p.report(r.outcome, Result{Partition: l.name, Sequence: r.id})
		}
		l.pop()
	}
	if l.head <= l.ready && l.pack != nil {
		l.entries--
	}
	return cost
}

// settled wakes those who wait for the entries that have just been dropped.
func (l *lane) settled(cost int) {
	if cost == 0 {
		return
	}
	l.bytes -= cost
	l.sent, l.ready = max(l.sent, l.head), max(l.ready, l.head)
	if l.head == l.tail {
		l.retireBlock()
	}
	l.flushes = slices.DeleteFunc(l.flushes, func(f flush) bool {
		if f.end <= l.head {
			close(f.done)
		}
		return f.end <= l.head
	})
	l.p.room.give(cost)
	if l.pack != nil {
		l.wakePacker()
	}
}

// failWhile fails entries from the head for as long as doomed says so.
func (l *lane) failWhile(cause error, doomed func(*record) bool) {
	var (
		cost   int
		unsent = &SendError{Partition: l.name, Err: cause}
		sent   = &SendError{Partition: l.name, Err: cause, MaybeStored: true}
	)
	for l.head < l.tail && doomed(l.at(l.head)) {
		if l.head < l.everSent {
			cost += l.settle(sent)
		} else {
			cost += l.settle(unsent)
		}
	}
	l.settled(cost)
}

// abort fails the lane for good, with all that it holds.
func (l *lane) abort(cause error) {
	if l.err == nil {
		l.err = cause
	}
	l.failWhile(cause, func(*record) bool { return true })
}

// failed follows the failure of some messages. With the caller's sequences,
// storing a later one would make the broker skip those for ever.
func (l *lane) failed(cause error) {
	if l.p.numbering.Load() == numberedByCaller {
		l.abort(fmt.Errorf("an earlier message failed, and later sequences would hide it from a new producer: %w", cause))
	}
}

// startFlush returns a channel that closes when all that the lane holds now
// has its result, or nil if it holds nothing.
func (l *lane) startFlush() chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head == l.tail {
		return nil
	}
	done := make(chan struct{})
	l.flushes = append(l.flushes, flush{l.tail, done})
	return done
}

// dropFlush forgets a flush that its caller has given up on.
func (l *lane) dropFlush(done chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushes = slices.DeleteFunc(l.flushes, func(f flush) bool { return f.done == done })
}

// interrupted is the error of a wait on the lane that ctx ended.
func (l *lane) interrupted(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errs.Interrupted(ctx, l.trouble)
}
