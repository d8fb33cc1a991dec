package note_test

import (
	"math"
	"strconv"
	"testing"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
)

func TestProducersNotesKeepTheirStoredNamesAndValues(t *testing.T) {
	const wide = math.MinInt64
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, func(a *conn.Attachment) error {
			stored := func(name string) int64 {
				value, _, err := a.QueryOffset(e.Ctx, name, "s")
				e.Must(err)
				return value
			}
			generation, err := note.KeepGeneration(a, "p", note.Generation{Count: 3, After: 70})
			e.Must(err)
			_, err = note.KeepNextCount(a, "p", generation, 5)
			e.Must(err)
			_, err = note.KeepFirstCount(a, 2)
			e.Must(err)
			_, err = note.KeepSalt(a, "g", 28)
			e.Must(err)
			hole := note.Hole{Publisher: "p", End: 9}
			e.Must(hole.KeepStart(a, 4))
			e.Must(note.PutSearched(a, 6))
			numbering := note.Numbering{First: note.Input{Offset: 8, Epoch: 2, Millis: 0x10005}, Begun: true, Shift: 11, DealtTo: 12}
			e.Must(note.PutNumbering(a, "p", numbering, note.Numbering{}))
			e.Must(note.PutSpare(a, note.Spare{Number: 13, LastID: 1<<40 + 1}))

			for name, want := range map[string]int64{
				note.Name("era", "p") + "-3":                  wide + 70,
				note.Name("next", note.Name("era", "p")+"-3"): wide + 5,
				"warren-count":            1<<62 + 2,
				note.Name("epoch", "g"):   1<<62 + 7,
				note.Name("hole", "9 p"):  wide + 4,
				note.Name("searched", ""): wide + 6,
				note.Name("dealt", "p"):   wide + 12,
				note.Name("shift", "p"):   wide + 11,
				note.Name("input", "p"):   wide + 8<<16 + 5,
				note.Name("leader", "p"):  wide + 2<<42 + 0x10005,
			} {
				if got := stored(name); got != want {
					e.T.Errorf("%s is %#x, and should be %#x", name, got, want)
				}
			}
			var shelf []int64
			for place := range 32 {
				if value := stored(note.Name("spare", strconv.Itoa(place))); value < 0 {
					shelf = append(shelf, value)
				}
			}
			testutil.Equal(e.T, shelf, wide+13<<15+2)
			testutil.Equal(e.T, []string{hole.Refill()}, note.Name("refill", "9 p"))

			generations, err := note.Generations(a, "p", 4)
			e.Must(err)
			testutil.Equal(e.T, generations, note.Generation{Count: 3, After: 70})
			read, err := note.ReadNumbering(a, "p")
			e.Must(err)
			testutil.Equal(e.T, []note.Numbering{read}, numbering)
			spare, _, err := note.TakeSpare(a)
			testutil.Equal(e.T, []note.Spare{spare}, note.Spare{Number: 13, LastID: 2 << 40})
			return err
		}))
	})
}
