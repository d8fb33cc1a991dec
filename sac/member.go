package sac

// State is where a member stands.
type State uint8

// The states. Messages may be started only by an Owner.
const (
	// Standby has no term.
	Standby State = iota
	// Owner has a term, and takes messages.
	Owner
	// Draining has a term that is finishing its work and committing.
	Draining
	// Aborting has lost the partition, and its term has not finished yet.
	Aborting
	// Left is out of the group for good. Joining again takes a new Member.
	Left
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

// Member is one subscription's place in a group: the handshake with the broker.
// Its zero value has just subscribed. It is not safe for concurrent use.
//
// The broker activates the next member as soon as this one answers a deactivation
// or unsubscribes, so a Member keeps these rules:
//
//   - While a term runs, no deactivation is answered and the member does not
//     leave, unless the term has been aborted.
//   - Updates that pile up behind a deactivation are answered together.
//   - A term starts only after the one before it has finished.
//   - Every update is answered exactly once.
type Member struct {
	state   State
	active  bool // the broker's latest word
	closing bool
	pending []uint32 // not empty only while Draining
}

// State says where the member stands.
func (m *Member) State() State { return m.state }

// Update takes the broker's word that the member is now active, or not.
func (m *Member) Update(correlation uint32, active bool) Step {
	m.active = active
	switch {
	case m.state == Standby && active:
		m.state = Owner
		return Step{Answer: []uint32{correlation}, Start: true}
	case m.state == Owner && !active:
		m.state, m.pending = Draining, []uint32{correlation}
		return Step{Drain: true}
	case m.state == Draining:
		m.pending = append(m.pending, correlation)
		return Step{}
	default:
		return Step{Answer: []uint32{correlation}}
	}
}

// Close asks to leave the group in good order.
func (m *Member) Close() Step {
	m.closing = true
	switch m.state {
	case Standby:
		m.state = Left
		return Step{Leave: true}
	case Owner:
		m.state = Draining
		return Step{Drain: true}
	default:
		return Step{}
	}
}

// Disconnect says that the subscription is gone, or can no longer be trusted.
// What is pending is still answered, since the connection may serve others,
// and the broker drops one that leaves an update unanswered.
func (m *Member) Disconnect() Step {
	switch m.state {
	case Standby:
		m.state = Left
		return Step{Leave: true}
	case Owner, Draining:
		m.state = Aborting
		return Step{Abort: true, Answer: m.takePending(), Leave: true}
	default:
		return Step{}
	}
}

// Finished says that the term has ended and will commit nothing more. A term
// that ends without being asked to takes the member out of the group, so that
// another can have the partition.
func (m *Member) Finished() Step {
	switch {
	case m.state == Standby || m.state == Left:
		return Step{}
	case m.state == Aborting:
		m.state = Left
		return Step{}
	case m.state == Owner || m.closing:
		m.state = Left
		return Step{Answer: m.takePending(), Leave: true}
	case m.active:
		m.state = Owner
		return Step{Answer: m.takePending(), Start: true}
	default:
		m.state = Standby
		return Step{Answer: m.takePending()}
	}
}

func (m *Member) takePending() []uint32 {
	pending := m.pending
	m.pending = nil
	return pending
}
