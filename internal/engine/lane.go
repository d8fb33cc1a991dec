package engine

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

// manyLanes is the count past which lanes gather their messages, and warm their blocks.
const manyLanes = 16

// lane holds one partition's unconfirmed messages, in order.
//
// Invariants, under mu: head <= sent <= ready <= tail, each on the boundary of
// an entry, and ids rise from head to tail. A new link sends again from head,
// so the broker never sees a gap, and drops what it already has.
type lane struct {
	mu sync.Mutex
	// open is the last record, for as long as messages may join it: it has no
	// outcome, it ends the block being filled, and nothing has sent or packed it.
	open    *record
	link    *link
	filling *bufpool.Buffer // the block that the next message goes into
	lastID  uint64          // of the latest message
	// messages and bytes are what the records hold, and its cost.
	messages, bytes int
	// runLeft is how many more messages the current run may take. With
	// sub-entries it outlasts a record, so that records end where those do.
	runLeft int
	err     error // final

	p     *Producer
	name  string
	packs bool          // messages go in sub-entries
	pack  chan struct{} // wakes the packer; nil without compression

	records
	sent     uint64 // the records before it have left on the current link
	ready    uint64 // those before it can be sent
	everSent uint64 // those before it have left on some link
	filtered bool   // a message has had a filter value
	gatherBy int64  // when it stops gathering, as a record's sentAt, or 0
	awaited  uint64 // the records before it are not gathered

	// These serve compression.
	packing           uint64 // the records before it are, or have been, with the packer
	entries           int    // between head and ready
	loose, looseBytes int    // the messages between ready and tail, and their data

	trouble error // why there is no link
	flushes []flush
	// rest ends the goroutine of an outlet's lane, and gives a channel that closes when it
	// has. It is nil while there is none.
	rest func() <-chan struct{}

	reported  uint64 // the broker had this id under the Name at the start
	resumed   uint64 // the caller's sequences up to it are stored
	confirmed uint64 // the highest id that the broker has confirmed
	filledTo  uint64 // the end of the last hole that the lane has filled

	// These belong to the goroutine that attaches.
	reference string // the automatic name, if any
	contact   contact
	attached  bool // ever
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
	id       uint64  // set by the lane that takes it
	layout   *layout // that has routed it, unless that cannot be sealed meanwhile
	awaited  bool    // its sender sends nothing more until it has the result
}

func (m *outgoing) cost() int { return m.size + len(m.labels.Filter) + recordCost }

// add takes a message whose cost has been reserved. If it returns an error,
// the reservation is still the caller's.
func (l *lane) add(m *outgoing, o *outcome) error {
	l.mu.Lock()
	err := l.addLocked(m, o)
	l.mu.Unlock()
	return err
}

func (l *lane) addLocked(m *outgoing, o *outcome) error {
	if l.err != nil || l.p.closing.Load() {
		return l.refusal()
	}
	if m.layout != nil && m.layout.sealed.Load() {
		return errSealed
	}
	if l.link == nil && l.rest == nil && l.p.outlet != nil {
		l.rouse()
		if l.err != nil {
			return l.refusal()
		}
	}
	if m.sequence == 0 && l.lastID != 0 {
		l.lastID++
	} else {
		stored, err := l.number(m.sequence)
		if err != nil {
			return err
		}
		if stored {
			l.p.report(*o, Result{Partition: l.name, Sequence: m.sequence, Duplicate: true})
			l.p.room.Give(m.cost())
			return nil
		}
	}
	m.id = l.lastID

	data, cost := l.encode(m), m.cost()
	l.messages++
	l.bytes += cost
	if r := l.open; r != nil && l.joins(r, m, len(data)) && !o.isSet() {
		r.data = r.data[:len(r.data)+len(data)]
		if !l.packs {
			r.unanswered |= 1 << (r.count % maxRun)
		}
		r.count++
		r.cost += int32(cost)
	} else {
		l.startRecord(m, data, o)
	}
	l.runLeft--
	if l.pack != nil {
		l.loose++
		l.looseBytes += len(data)
		l.wakePacker()
	}
	return nil
}

// number sets lastID for a lane's first message, or one with a sequence. It
// reports whether the broker has that sequence already.
func (l *lane) number(sequence uint64) (stored bool, err error) {
	switch {
	case sequence == 0:
		l.lastID, l.resumed = l.p.reference.lastID+1, 0
		return false, nil
	case sequence < clockIDs && l.resumed >= clockIDs:
		return false, errs.Errorf(ErrSequence, "the name %q has been used in partition %q without sequences, or with ones from %d up, so sequence %d would pass for stored: use another name",
			l.p.cfg.Name, l.name, uint64(clockIDs), sequence)
	case sequence <= l.lastID:
		return false, errs.Errorf(ErrSequence, "sequence %d follows %d in partition %q: sequences must rise, so send them in order from one goroutine", sequence, l.lastID, l.name)
	}
	l.lastID = sequence
	return sequence <= l.resumed, nil
}

// joins reports whether a message, which takes size bytes, can extend the open record.
func (l *lane) joins(r *record, m *outgoing, size int) bool {
	return l.runLeft > 0 && m.id == r.id+uint64(r.count) && len(r.data)+size <= l.p.runBytes &&
		r.filtered == (m.labels.Filter != "") && r.accepted == l.p.ticks.Load()
}

// startRecord gives a message a new record, and has it sent. Those that join
// the record go with it, so they need wake nobody.
func (l *lane) startRecord(m *outgoing, data []byte, o *outcome) {
	r := l.push()
	r.id, r.data, r.outcome, r.count, r.span, r.unanswered = m.id, data, *o, 1, 1, 1
	r.accepted, r.cost = l.p.ticks.Load(), int32(m.cost())
	if m.labels.Filter != "" {
		r.filtered, l.filtered = true, true
	}
	if m.awaited {
		l.awaited = l.tail
	}
	l.open = r
	if o.isSet() {
		l.open = nil
	}
	if !l.packs {
		l.runLeft = maxRun
	} else if l.runLeft <= 0 {
		l.runLeft = l.p.cfg.SubEntrySize
	}
	if l.pack == nil {
		l.ready = l.tail
		if l.link != nil {
			l.link.wake()
		}
	}
}

// closeRun ends the current run if the records up to end, which are being sent
// or packed, include the last.
func (l *lane) closeRun(end uint64) {
	if end == l.tail {
		l.open, l.runLeft = nil, 0
	}
}

// withdraw takes back a message, unless it has left or is in a sub-entry.
func (l *lane) withdraw(id uint64, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, found := l.index(id, l.tail)
	if !found || at < l.everSent || l.pack != nil && at < max(l.ready, l.packing) {
		return
	}
	r := l.remove(at) // It has an outcome, so its record holds no other.
	l.open = nil
	l.messages--
	if l.pack != nil {
		l.loose, l.looseBytes = l.loose-1, l.looseBytes-len(r.data)
	}
	l.ready = min(l.ready, l.tail)
	for i := range l.flushes {
		if l.flushes[i].end > at {
			l.flushes[i].end--
		}
	}
	l.p.report(r.outcome, Result{Partition: l.name, Sequence: id, Err: l.sendError(cause, false)})
	l.settled(int(r.cost))
}

// sendError is the error of a message that the lane has failed to store.
func (l *lane) sendError(cause error, maybeStored bool) error {
	return l.p.sendErrors.wrap(failure{Partition: l.name, MaybeStored: maybeStored, Err: cause})
}

func (l *lane) refusal() error {
	if l.p.closing.Load() {
		return errProducerClosed
	}
	return fmt.Errorf("partition %q has failed: %w", l.name, l.err)
}

// encode writes the message into the block being filled, as it is sent.
func (l *lane) encode(m *outgoing) []byte {
	need := idSize + filterLengthSize + len(m.labels.Filter) + lengthSize + m.size
	if l.filling == nil || cap(l.filling.B)-len(l.filling.B) < need {
		l.retireBlock()
		// Blocks hold several messages, to waste little at their ends, but all
		// the lanes' part-filled ones must stay small beside the buffer.
		l.filling = bufpool.Get(max(need, min(max(blockSize, 8*need), int(l.p.maxBlock.Load()))))
	}
	block := l.filling
	b := block.B[len(block.B):]
	if l.p.scattered.Load() {
		bufpool.Warm(block.B, need)
	}
	if !l.packs {
		b = binary.BigEndian.AppendUint64(b, m.id)
	}
	if filter := m.labels.Filter; filter != "" {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(filter))), filter...)
	}
	b = binary.BigEndian.AppendUint32(b, uint32(m.size))
	if m.encoded != nil {
		b = append(b, m.encoded...)
	} else {
		b = m.labels.AppendPlain(b, m.body)
	}
	block.B = block.B[:len(block.B)+len(b)]
	return b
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
	l.filling, l.open = nil, nil
}

// conclude reports a record's messages, of which so many have failed.
func (l *lane) conclude(r *record, failure error, failed int) {
	l.messages -= int(r.count)
	switch {
	case r.isSet() && failed > 0:
		l.p.report(r.outcome, Result{Partition: l.name, Sequence: r.id, Err: failure})
	case r.isSet():
		l.p.report(r.outcome, Result{Partition: l.name, Sequence: r.id})
	case failed > 0:
		l.p.failures.add(failure, failed)
	}
}

// settle reports and drops the record or sub-entry at the head, all of whose
// messages have one result. It returns their number, and the cost to give to
// settled once a series of them is done.
func (l *lane) settle(failure error) (messages, cost int) {
	loose := l.pack != nil && l.head >= l.ready
	for range l.at(l.head).span {
		r, failed := l.at(l.head), 0
		if failure != nil {
			failed = int(r.count)
		}
		if loose {
			l.loose, l.looseBytes = l.loose-int(r.count), l.looseBytes-len(r.data)
		}
		messages, cost = messages+int(r.count), cost+int(r.cost)
		l.conclude(r, failure, failed)
		l.pop()
	}
	if l.pack != nil && !loose {
		l.entries--
	}
	return messages, cost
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
	l.p.room.Give(cost)
	if l.pack != nil {
		l.wakePacker()
	}
}

// failWhile fails entries from the head for as long as doomed says so.
func (l *lane) failWhile(cause error, doomed func(*record) bool) {
	var (
		cost   int
		unsent = l.sendError(cause, false)
		sent   = l.sendError(cause, true)
	)
	for l.head < l.tail && doomed(l.at(l.head)) {
		failure := unsent
		if l.head < l.everSent {
			failure = sent
		}
		_, freed := l.settle(failure)
		cost += freed
	}
	l.settled(cost)
}

// abort fails the lane for good, with all that it holds.
func (l *lane) abort(cause error) {
	if l.err == nil {
		l.err = cause
		l.p.fail(fmt.Errorf("partition %q has failed: %w", l.name, cause))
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
