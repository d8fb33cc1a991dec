package pipeline

import (
	"context"
	"slices"
	"sync"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/growth"
)

// merge decides whose turn it is in a shard. Each input has a goroutine that offers its next
// message and waits. The oldest goes once a look, begun after it arrived, has found the shard's
// inputs and their ends, and each other input has a message on offer or has got to that end.
// So nothing is unread that was stored before it and is older. Chores go ahead of messages.
//
// Invariant: all of a shard's state, and its journal, belong to whoever has the turn.
type merge struct {
	wanted    chan struct{} // wakes the looker
	choreWake chan struct{}

	mu     sync.Mutex
	inputs []*input // by rank; changed only with the turn
	busy   bool     // the turn is taken
	chores int      // how many wait for it
	paused bool
}

// standing is an input's part in the merge, under its lock.
type standing struct {
	term    *access.Term       // of its reader, once that has begun
	reader  *consumer.Consumer // nil for the group's own partition
	next    int64              // all before it is done with
	vetted  int64              // all before it had arrived when the last look began
	end     int64              // as that look found it
	ended   bool               // it has got to the run's end
	offered bool               // it has a message that is not done with
	waits   bool               // for its turn with that one
	offer   offer
}

// offer is an input's next message.
type offer struct {
	offset, time int64
	barrier      growth.Barrier
}

func (s *standing) drained() bool { return !s.offered && s.term != nil && s.next >= s.end }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// choose gives the input whose turn is next, or nil if that is not known yet. The lock is held.
func (m *merge) choose() (oldest *input) {
	for _, in := range m.inputs {
		switch {
		case !in.offered && !in.ended && !in.drained():
			return nil
		case in.offered && (oldest == nil || in.offer.time < oldest.offer.time) && !m.behindBarrier(in):
			oldest = in
		}
	}
	if oldest == nil || m.paused || oldest.offer.offset >= oldest.vetted {
		return nil
	}
	return oldest
}

// behindBarrier reports whether a message's key may have earlier messages in another input.
func (m *merge) behindBarrier(in *input) bool {
	b := in.offer.barrier
	return b != nil && slices.ContainsFunc(m.inputs, func(other *input) bool {
		return other != in && other.source == in.source && other.offered && other.index < len(b) && other.offer.offset < b[other.index]
	})
}

// advance wakes whoever can go on. The lock is held.
func (m *merge) advance() {
	if m.busy {
		return
	}
	if m.chores > 0 {
		signal(m.choreWake)
	} else if next := m.choose(); next != nil && next.waits {
		signal(next.wake)
	} else if m.anyOffer() {
		signal(m.wanted)
	}
}

func (m *merge) anyOffer() bool {
	return slices.ContainsFunc(m.inputs, func(in *input) bool { return in.offered })
}

// await takes the turn for a message, unless that is done with already. The offer stands until
// the message is, so that nothing overtakes one that is being retried or is parked.
func (m *merge) await(ctx context.Context, in *input, o offer) (isNew bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o.offset < in.next {
		return false, nil
	}
	in.next, in.offer, in.offered = o.offset, o, true
	for m.busy || m.chores > 0 || m.choose() != in {
		in.waits = true
		m.advance()
		term := in.term
		m.mu.Unlock()
		select {
		case <-in.wake:
		case <-term.Intake.Done():
			err = term.Stopped
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		m.mu.Lock()
		if in.waits = false; err != nil {
			return false, err
		}
	}
	m.busy = true
	return true, nil
}

// awaitChore takes the turn for anything but a message.
func (m *merge) awaitChore(ctx context.Context) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.chores++; m.busy && err == nil; m.mu.Lock() {
		m.mu.Unlock()
		select {
		case <-m.choreWake:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if m.chores--; err != nil {
		m.advance()
		return err
	}
	m.busy = true
	return nil
}

// release gives the turn back. If it was an input's, that has got to next.
func (m *merge) release(in *input, next int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.busy = false; in != nil {
		in.pass(next)
	}
	m.advance()
}

func (s *standing) pass(next int64) {
	s.next = max(s.next, next)
	s.offered = s.offered && s.offer.offset >= s.next
}

// update changes what the lock guards. It first takes in the messages that readers have left out or skipped.
func (m *merge) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.inputs {
		if in.term != nil {
			in.pass(in.term.Handled() + 1)
		}
	}
	change()
	m.advance()
}

func (m *merge) setPaused(paused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.paused = paused
	for _, in := range m.inputs {
		if in.reader != nil && !paused {
			_ = in.reader.Resume() // It may be parked. Without names there is no error.
		}
	}
	m.advance()
}

func (m *merge) isPaused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.paused
}

// readers lists those of the partitions that are read beside the group's own.
func (m *merge) readers() (readers []*consumer.Consumer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, in := range m.inputs {
		if in.reader != nil {
			readers = append(readers, in.reader)
		}
	}
	return readers
}

// status describes those partitions.
func (m *merge) status() (status []consumer.PartitionStatus) {
	for _, reader := range m.readers() {
		status = append(status, reader.Status()...)
	}
	return status
}
