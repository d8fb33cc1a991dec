// Package ledger checks what became of numbered messages under faults.
package ledger

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Keys is how many keys the messages use: message n has key n % Keys.
const Keys = 1000

// Kind says what an Event records.
type Kind uint8

// The kinds of event.
const (
	Sent      Kind = iota + 1 // the client accepted message Number
	Confirmed                 // it reported Number as stored
	Failed                    // it reported that it gave up on Number
	Assigned                  // Member took Partition
	Handled                   // Member's handler got Number
	Closing                   // Member's handler got the marker that ends Partition
	Read                      // a reader without a group got a message
	ProbeUp                   // the probe got a confirm after an outage
	ProbeDown                 // the probe lost Partition
)

// Event is one thing that a client or the probe saw.
type Event struct {
	Kind      Kind
	Partition uint8
	Member    uint16
	Number    uint32 // from 1
	At        int64  // Unix nanoseconds
}

// EventSize is the length of an encoded Event.
const EventSize = 16

// Append appends the event's encoding to b.
func (e Event) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint16(append(b, byte(e.Kind), e.Partition), e.Member)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, e.Number), uint64(e.At))
}

// Decode undoes Append.
func Decode(b [EventSize]byte) Event {
	return Event{Kind(b[0]), b[1], binary.BigEndian.Uint16(b[2:]), binary.BigEndian.Uint32(b[4:]), int64(binary.BigEndian.Uint64(b[8:]))}
}

// Fault is a fault's kind and start, in Unix nanoseconds.
type Fault struct {
	Kind string
	At   int64
}

// Verdict counts what went wrong.
type Verdict struct {
	Sent   int `json:"sent"`
	Stored int `json:"stored"`
	// Lost messages were accepted and are not stored, with no word of failure.
	// LostConfirmed of them were even reported as stored.
	Lost          int `json:"lost"`
	LostConfirmed int `json:"lost_confirmed"`
	// Failed messages were given up on, and the caller was told.
	Failed      int `json:"failed"`
	StoredTwice int `json:"stored_twice"`
	// OutOfOrder messages were first stored, or first handled, after a later
	// one with the same key.
	OutOfOrder int `json:"out_of_order"`
	// Skipped messages are stored and were never handled.
	Skipped int `json:"skipped"`
	// HandledTwice counts handlings beyond the copies that are stored.
	HandledTwice int `json:"handled_twice"`
	// Overlaps counts the times that a member began handling a partition before
	// another had handled its last message there.
	Overlaps int `json:"overlaps"`
	// Ownerless partitions had nobody to handle their closing marker.
	Ownerless int `json:"ownerless"`

	Resumes []Resume `json:"resumes"`
	// Pauses has the longest for each fault.
	Pauses []Pause `json:"pauses"`
}

// Sound reports whether the guarantees held, for members whose processes all lived.
func (v Verdict) Sound() bool {
	return v.Stored > 0 && v.Lost+v.Failed+v.StoredTwice+v.OutOfOrder+v.Skipped+v.HandledTwice+v.Overlaps+v.Ownerless == 0
}

// fate is what happened to one message.
type fate struct {
	sent, confirmed, failed, disordered bool
	stored, handled                     int32
}

// order finds numbers that come after a higher one with their key.
type order [Keys]uint32

func (o *order) late(number uint32) bool {
	highest := &o[number%Keys]
	*highest = max(*highest, number)
	return number < *highest
}

// Check judges a run from the numbers in each partition, in order of offset,
// and the events, which it sorts by time.
func Check(stored [][]uint32, events []Event, faults []Fault) Verdict {
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	var fates []fate
	of := func(number uint32) *fate {
		for int(number) >= len(fates) {
			fates = append(fates, fate{})
		}
		return &fates[number]
	}
	var storing, handling order
	for _, numbers := range stored {
		for _, number := range numbers {
			f := of(number)
			f.stored++
			if f.stored == 1 && storing.late(number) {
				f.disordered = true
			}
		}
	}
	closed := map[uint8]bool{}
	for _, e := range events {
		switch f := of(e.Number); e.Kind {
		case Sent:
			f.sent = true
		case Confirmed:
			f.confirmed = true
		case Failed:
			f.failed = true
		case Handled:
			f.handled++
			if f.handled == 1 && handling.late(e.Number) {
				f.disordered = true
			}
		case Closing:
			closed[e.Partition] = true
		default:
		}
	}

	v := Verdict{Ownerless: len(stored) - len(closed), Overlaps: overlaps(events), Resumes: resumes(events, faults), Pauses: pauses(events, faults)}
	count := func(n *int, happened bool) {
		if happened {
			*n++
		}
	}
	for _, f := range fates {
		count(&v.Sent, f.sent)
		count(&v.Stored, f.stored > 0)
		count(&v.Lost, f.stored == 0 && (f.confirmed || (f.sent && !f.failed)))
		count(&v.LostConfirmed, f.stored == 0 && f.confirmed)
		count(&v.Failed, f.failed)
		count(&v.OutOfOrder, f.disordered)
		count(&v.Skipped, f.stored > 0 && f.handled == 0)
		v.StoredTwice += int(max(f.stored-1, 0))
		v.HandledTwice += int(max(f.handled-max(f.stored, 1), 0))
	}
	return v
}

// overlaps compares stints: the span from a member's first to its last message
// on a partition, between two assignments.
func overlaps(events []Event) int {
	type (
		hold struct {
			member    uint16
			partition uint8
		}
		stint struct {
			hold
			first, last int64
		}
	)
	var stints []*stint // by start
	current := map[hold]*stint{}
	for _, e := range events {
		switch h := (hold{e.Member, e.Partition}); e.Kind {
		case Assigned:
			delete(current, h)
		case Handled:
			if current[h] == nil {
				current[h] = &stint{hold: h, first: e.At}
				stints = append(stints, current[h])
			}
			current[h].last = e.At
		default:
		}
	}
	n := 0
	for i, s := range stints {
		if slices.ContainsFunc(stints[:i], func(earlier *stint) bool {
			return earlier.partition == s.partition && earlier.member != s.member && earlier.last > s.first
		}) {
			n++
		}
	}
	return n
}
