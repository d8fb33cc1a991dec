package ledger

import "encoding/binary"

// Kind says what an Event records.
type Kind uint8

// The kinds of event.
const (
	Sent        Kind = iota + 1 // the client accepted message Number
	Confirmed                   // it reported Number as stored
	Failed                      // it reported that it gave up on Number
	Assigned                    // Member took Partition
	Revoked                     // Member handed Partition back in good order
	Lost                        // Member could not
	Handled                     // Member's handler was at work on Number since From, and has finished
	Interrupted                 // it was cut short, so Number is still to be handled
	Committed                   // Member knows an offset of Partition to be stored
	Closing                     // Member's handler got the marker that ends Partition
	Died                        // Member can commit nothing more of what it has handled
	Paused                      // Member has stood still since From
	Read                        // a reader without a group got a message
	Looked                      // Member has looked up the [Counted] run of the key Number
	ProbeUp                     // the probe got a confirm after an outage
	ProbeDown                   // the probe lost Partition
)

// Event is one thing that a client or a rig saw.
type Event struct {
	Kind      Kind
	Partition uint8
	Member    uint16
	Number    uint32
	// Value is an offset, or the [Run] of a pipeline's handler.
	Value int64
	// From and At are in Unix nanoseconds. They differ only for what takes time.
	From, At int64
}

// EventSize is the length of an encoded Event.
const EventSize = 32

// Append appends the event's encoding to b.
func (e Event) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint16(append(b, byte(e.Kind), e.Partition), e.Member)
	b = binary.BigEndian.AppendUint32(b, e.Number)
	for _, n := range []int64{e.Value, e.From, e.At} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

// Decode undoes Append.
func Decode(b [EventSize]byte) Event {
	at := func(i int) int64 { return int64(binary.BigEndian.Uint64(b[i:])) }
	return Event{Kind(b[0]), b[1], binary.BigEndian.Uint16(b[2:]), binary.BigEndian.Uint32(b[4:]), at(8), at(16), at(24)}
}
