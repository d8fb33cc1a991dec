package note_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
)

func TestASpareNumberIsTakenAtMostOnce(t *testing.T) {
	var runs, taken int64
	take := func(a *conn.Attachment, _ int64) (int64, error) {
		spare, ok, err := note.TakeSpare(a)
		if !ok {
			return 0, err
		}
		return int64(spare.Number), err
	}
	contend(t, func(a *conn.Attachment) error { return note.PutSpare(a, note.Spare{Number: 1}) }, take, func(e *streamtest.Env, got []int64) {
		if got[0]+got[1]+got[2] > 1 {
			e.T.Errorf("the callers got %v", got)
		}
		runs, taken = runs+1, taken+slices.Max(got)
	})
	if taken < runs/2 {
		t.Errorf("it was taken in only %d of %d runs", taken, runs)
	}
}

func TestAListKeepsEveryItemWhole(t *testing.T) {
	item := func(caller int64) []byte { return bytes.Repeat([]byte{0xff - byte(caller)}, 6+int(caller)) }
	add := func(a *conn.Attachment, caller int64) (int64, error) { return 0, note.Append(a, "l", 0, item(caller)) }
	contend(t, (*conn.Attachment).Serving, add, func(e *streamtest.Env, _ []int64) {
		e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, func(a *conn.Attachment) error {
			items, err := note.Items(a, "l", 0)
			var got []string
			for _, item := range items {
				got = append(got, string(item))
			}
			testutil.Equal(e.T, slices.Sorted(slices.Values(got)), string(item(2)), string(item(1)), string(item(0)))
			return err
		}))
	})
}
