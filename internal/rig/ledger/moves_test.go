package ledger

import (
	"slices"
	"testing"
)

func TestAShiftCatchesNeedlessMovesAndCallbacks(t *testing.T) {
	var first []Event
	for p := range uint8(8) {
		first = append(first, Event{Kind: Assigned, Partition: p, At: 1})
	}
	moves := func(n uint8) (events []Event) {
		for p := range n {
			events = append(events, Event{Kind: Revoked, Partition: p, At: 10}, Event{Kind: Assigned, Partition: p, Member: 1, At: 11})
		}
		return events
	}
	awayAndBack := []Event{{Kind: Revoked, Partition: 7, At: 12}, {Kind: Assigned, Partition: 7, At: 13}}
	for name, c := range map[string]struct {
		then []Event
		held bool
	}{
		"as many as must":  {moves(4), true},
		"a quarter more":   {moves(5), true},
		"more than that":   {moves(6), false},
		"one that is back": {append(moves(4), awayAndBack...), false},
	} {
		s := ShiftOf(slices.Concat(first, c.then), 10, 20)
		if err := s.Check(s.JoinLimit(2)); (err == nil) != c.held || s.LeaveLimit(0, 1) != 9 {
			t.Errorf("%s: %v", name, err)
		}
	}
}
