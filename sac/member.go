package sac

// state is where a member stands.
type state uint8

// The states. Messages may be started only in stateOwner.
const (
	// stateStandby has no term.
	stateStandby state = iota
	// stateOwner has a term, and takes messages.
	stateOwner
	// stateDraining has a term that is finishing its work and committing.
	stateDraining
	// stateAborting has lost the partition, and its term has not finished yet.
	stateAborting
	// stateLeft is out of the group for good. Joining again takes a new member.
	stateLeft
)

// Step is what the caller must do after an event, in the order of the fields.
type Step struct {
	// Abort ends the term at once. It must not commit.
	Abort bool
	// Drain has the term finish the work in hand, and commit.
	Drain bool
	// Answer lists the updates to answer, in one write.
	Answer []uint32
	// Leave unsubscribes.
	Leave bool
	// Start begins a term. Its end, however it comes, is told with Finished.
	Start bool
}

// member is one subscription's place in a group: the handshake with the broker.
// Its zero value has just subscribed. It is not safe for concurrent use.
//
// The broker activates the next member as soon as this one answers a deactivation
// or unsubscribes, so a member keeps these rules:
//
//   - While a term runs, no deactivation is answered and the member does not
//     leave, unless the term has been aborted.
//   - Updates that pile up behind a deactivation are answered together.
//   - A term starts only after the one before it has finished.
//   - Every update is answered exactly once.
type member struct {
	state   state
	active  bool // the broker's latest word
	closing bool
	pending []uint32 // not empty only in stateDraining
}

// State says where the member stands.
func (m *member) State() state { return m.state }

// Update takes the broker's word that the member is now active, or not.
func (m *member) Update(correlation uint32, active bool) Step {
	m.active = active
	switch {
	case m.state == stateStandby && active:
		m.state = stateOwner
		return Step{Answer: []uint32{correlation}, Start: true}
	case m.state == stateOwner && !active:
		m.state, m.pending = stateDraining, []uint32{correlation}
		return Step{Drain: true}
	case m.state == stateDraining:
		m.pending = append(m.pending, correlation)
		return Step{}
	default:
		return Step{Answer: []uint32{correlation}}
	}
}

// Close asks to leave the group in good order.
func (m *member) Close() Step {
	m.closing = true
	switch m.state {
	case stateStandby:
		m.state = stateLeft
		return Step{Leave: true}
	case stateOwner:
		m.state = stateDraining
		return Step{Drain: true}
	default:
		return Step{}
	}
}

// Disconnect says that the subscription is gone, or can no longer be trusted.
// What is pending is still answered, since the connection may serve others,
// and the broker drops one that leaves an update unanswered.
func (m *member) Disconnect() Step {
	switch m.state {
	case stateStandby:
		m.state = stateLeft
		return Step{Leave: true}
	case stateOwner, stateDraining:
		m.state = stateAborting
		return Step{Abort: true, Answer: m.takePending(), Leave: true}
	default:
		return Step{}
	}
}

// Finished says that the term has ended and will commit nothing more. A term
// that ends without being asked to takes the member out of the group, so that
// another can have the partition.
func (m *member) Finished() Step {
	switch {
	case m.state == stateStandby || m.state == stateLeft:
		return Step{}
	case m.state == stateAborting:
		m.state = stateLeft
		return Step{}
	case m.state == stateOwner || m.closing:
		m.state = stateLeft
		return Step{Answer: m.takePending(), Leave: true}
	case m.active:
		m.state = stateOwner
		return Step{Answer: m.takePending(), Start: true}
	default:
		m.state = stateStandby
		return Step{Answer: m.takePending()}
	}
}

func (m *member) takePending() []uint32 {
	pending := m.pending
	m.pending = nil
	return pending
}
