package growth

import (
	"bytes"
	"slices"
	"testing"
)

func TestFormatOne(t *testing.T) {
	stored := []byte{1, 0x1b, 0x0e, 0xcf, 0x0b, 5, 0, 0xac, 0x02}
	if got := (Barrier{5, 0, 300, 0}).Encode("s"); !bytes.Equal(got, stored) {
		t.Errorf("encoded as %#v", got)
	}
	if got := Parse(stored, "s"); !slices.Equal(got, Barrier{5, 0, 300}) {
		t.Errorf("parsed as %v", got)
	}
	if Parse(stored, "another") != nil || Parse(stored[:len(stored)-1], "s") != nil || (Barrier{0, 0}).Encode("s") != nil {
		t.Error("a barrier that says nothing was taken for one")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Barrier{5, 0, 1 << 40}.Encode("s"))
	f.Fuzz(func(t *testing.T, b []byte) {
		c := Parse(b, "s")
		again := Parse(c.Encode("s"), "s")
		if len(again) > len(c) || !slices.Equal(again, c[:len(again)]) || slices.ContainsFunc(c[len(again):], func(n int64) bool { return n != 0 }) {
			t.Fatalf("%v came back as %v", c, again)
		}
	})
}
