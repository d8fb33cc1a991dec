package ledger

import (
	"slices"
	"testing"
)

// Two messages of one key, 100 ms apart, share all of their windows.
func TestEachWrongResultOfStateIsFound(t *testing.T) {
	check := func(change func(h *History)) Verdict {
		var h History
		for n := range uint32(2) {
			h.Events = append(h.Events, Event{Kind: Sent, Number: n}, Event{Kind: Handled, Number: n}, Event{Kind: Looked, Value: int64(Pair(int64(n+1), 7))})
			for role, runs := range (outcome{
				Counted: {Pair(int64(n+1), 7)}, Stamped: {Run(16_000 + 100*n)}, Echoed: {1}, Recalled: {Run(n + 1)}, ByEvent: {17_000}, ByClock: {17_000},
				Tumbling: {Pair(15_000, 2)}, Hopping: {Pair(12_000, 2), Pair(15_000, 2)}, Session: {Pair(16_000, 2)},
			}) {
				for _, run := range runs {
					h.Stored = append(h.Stored, Message{Number: n, Index: uint8(role), Run: run})
				}
			}
		}
		h.Stored = append(h.Stored, Message{Number: 1, Index: Late}, Message{Index: Kept, Run: 2}, Message{Index: Rebuilt, Run: 2})
		change(&h)
		return Check(h, Rules{Keys: 1, Pipeline: true, Stateful: true, Rebuilds: true, MayRepeat: true})
	}
	var outputs int
	if v := check(func(h *History) { outputs = len(h.Stored) }); !v.Sound() {
		t.Fatal(v.Findings)
	}
	for i := range outputs {
		for fault, change := range map[string]func(*History){
			"lost":     func(h *History) { h.Stored = slices.Delete(h.Stored, i, i+1) },
			"repeated": func(h *History) { h.Stored = append(h.Stored, h.Stored[i]) },
			"changed": func(h *History) {
				switch h.Stored[i].Run = 0; h.Stored[i].Index {
				case ByClock: // Its time is the member's own.
					h.Stored[i].Index = Late
				case Late:
					h.Stored[i].Number = 0
				}
			},
			"taken back": func(h *History) { h.Events = append(h.Events, Event{Kind: Looked, Value: int64(Pair(2, 8))}) },
		} {
			if check(change).Sound() {
				t.Errorf("output %d can be %s", i, fault)
			}
		}
	}
}
