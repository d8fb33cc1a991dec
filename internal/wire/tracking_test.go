package wire

import (
	"errors"
	"slices"
	"testing"
)

func FuzzSequences(f *testing.F) {
	const snapshot = "\x01\x01g\x00\x00\x00\x00\x00\x00\x00\x09" + "\x00\x01n\x00\x00\x00\x00\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00\x07"
	if got, err := Sequences([]byte(snapshot), true); err != nil || !slices.Equal(got, []Sequence{{Name: "n", ID: 7, At: 5}}) {
		f.Fatalf("got %v, %v", got, err)
	}
	f.Add([]byte(snapshot), true)
	f.Add([]byte(snapshot), false)
	f.Fuzz(func(t *testing.T, data []byte, snapshot bool) {
		if found, err := Sequences(data, snapshot); err != nil && !errors.Is(err, ErrCorrupt) || len(found) > len(data)/10 {
			t.Errorf("got %v, %v", found, err)
		}
	})
}
