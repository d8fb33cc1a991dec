package ledger

import "testing"

func TestCountSeesLossRepeatsAndDisorder(t *testing.T) {
	got := Count([]uint32{1, 2, 0, 3, 1, 2, 5}, 6, 2)
	if want := (Tally{Sent: 6, Lost: 1, Repeated: 2, OutOfOrder: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
