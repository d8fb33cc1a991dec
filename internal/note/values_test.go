package note_test

import (
	"math"
	"testing"

	"github.com/warren/warren/internal/note"
)

func TestConsumersNotesKeepTheirStoredValues(t *testing.T) {
	bookmark := note.Place{Exists: true, InStore: true, Stored: true, Offset: 41}
	for name, c := range map[string]struct{ got, want int64 }{
		"bookmark":       {bookmark.Value(), 1<<62 + 1<<61 + 1<<60 + 42},
		"start":          {note.ParseStart(1<<62 + 7), 7},
		"redrive":        {int64(note.RedrivingTo("123456789", "")), 1<<62 + 1 + 0xcbf43926},
		"ended redrive":  {int64(note.NotRedriving), 1 << 62},
		"lines":          {int64(note.NewFingerprint(3, 0xff)), math.MinInt64 + 3<<29 + 0x1f},
		"count of lines": {note.NewFingerprint(3, math.MaxUint32).Lines(), 3},
		"unnoted":        {note.UnnotedValue(9), 1<<62 + 9},
	} {
		if c.got != c.want {
			t.Errorf("%s is %#x, and should be %#x", name, c.got, c.want)
		}
	}
	if got := note.ParseBookmark(bookmark.Value()); got != bookmark {
		t.Errorf("the bookmark %+v is read as %+v", bookmark, got)
	}
}
