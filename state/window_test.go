package state

import (
	"reflect"
	"testing"

	"github.com/warren/warren/internal/keyed"
)

func FuzzSpans(f *testing.F) {
	f.Add([]byte("\x02\x0a\x01a\x04\x0a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		spans, err := parseSpans(data)
		if err != nil {
			return
		}
		var slot keyed.Slot
		new(Windows[int]).store(&slot, spans)
		if again, err := parseSpans(slot.Value); err != nil || !reflect.DeepEqual(again, spans) {
			t.Fatalf("%v is stored as %v: %v", spans, again, err)
		}
	})
}
