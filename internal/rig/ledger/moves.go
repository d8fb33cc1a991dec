package ledger

import "fmt"

// Shift is what happened to the owners of a group's partitions in a stretch of time.
type Shift struct {
	// Moves counts the assignments, and Moved has the partitions that ended with another owner.
	Moves int
	Moved map[uint8]bool
	// Disturbed counts the callbacks for the other partitions.
	Disturbed int

	before map[uint8]uint16
}

// ShiftOf looks at the events from one time until another, in Unix nanoseconds.
func ShiftOf(events []Event, from, to int64) Shift {
	s := Shift{Moved: map[uint8]bool{}, before: map[uint8]uint16{}}
	callbacks := map[uint8]int{}
	for _, e := range events {
		switch {
		case e.Kind != Assigned && e.Kind != Revoked && e.Kind != Lost || e.At >= to:
		case e.At >= from && e.Kind == Assigned:
			s.Moves++
			s.Moved[e.Partition] = e.Member != s.before[e.Partition]
			callbacks[e.Partition]++
		case e.At >= from:
			callbacks[e.Partition]++
		case e.Kind == Assigned:
			s.before[e.Partition] = e.Member
		}
	}
	for partition, n := range callbacks {
		if !s.Moved[partition] {
			s.Disturbed += n
		}
	}
	return s
}

// JoinLimit is how many moves are promised at most when a join makes so many members.
func (s Shift) JoinLimit(members int) int {
	must := len(s.before) / members
	return must + (must+3)/4
}

// LeaveLimit is the same when a member leaves or dies, and so many remain.
func (s Shift) LeaveLimit(member uint16, remaining int) (limit int) {
	for _, owner := range s.before {
		if owner == member {
			limit++
		}
	}
	return limit + remaining
}

// Check fails if there were more moves than a limit, or a partition was disturbed that did not move.
func (s Shift) Check(limit int) error {
	if s.Moves > limit || s.Disturbed > 0 {
		return fmt.Errorf("%d moves, where %d are allowed, and %d callbacks for partitions that did not move", s.Moves, limit, s.Disturbed)
	}
	return nil
}
