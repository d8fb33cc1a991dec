package note

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
)

// The broker has no conditional store, but its leader orders all stores and queries. That
// is enough for a race that at most one caller wins, and on that rests a note that is
// written once.

// race reports whether the caller is the only one to pass a door. Each signs, sees that the
// door is open, shuts it, and looks whether its signature is still the last. Two that both
// find it open have both signed before either looks. Nobody may win.
func race(a *conn.Attachment, door string, open conn.StoredOffset) (won bool, err error) {
	ctx, stream, sheet, signature := a.Context(), a.Stream(), Name("sign", door), Kept|rand.Int64N(Kept)
	if _, _, err := a.PutOffset(ctx, sheet, stream, signature); err != nil {
		return false, err
	}
	state, err := a.QueryOffsets(ctx, stream, door)
	if err != nil || state[0] != open {
		return false, err
	}
	if _, _, err := a.PutOffset(ctx, door, stream, Kept); err != nil {
		return false, err
	}
	last, _, err := a.QueryOffset(ctx, sheet, stream)
	return last == signature, err
}

// Once stores a note unless it exists, and gives the value that stands. All callers get the
// same, however they stall or die, and the note never holds another.
//
// They agree in rounds. A round's winner offers its value, and has decided unless the round
// has been given up by then. The others give the round up and then take the offer, if there
// is one, into the next. So a value that is decided is the only one that is left.
func Once(a *conn.Attachment, name string, value int64) (int64, error) {
	ctx, stream := a.Context(), a.Stream()
	for round := 0; ; round++ {
		stored, found, err := a.QueryOffset(ctx, name, stream)
		if err != nil {
			return 0, err
		}
		if found {
			return stored, a.AwaitCommit(ctx) // Whoever stored it may have died before that.
		}
		of := fmt.Sprint(round, " ", name)
		offer, givenUp := Name("offer", of), Name("over", of)
		won, err := race(a, Name("door", of), conn.StoredOffset{})
		if err != nil {
			return 0, err
		}
		mine, theirs, word := givenUp, offer, int64(Kept)
		if won {
			mine, theirs, word = offer, givenUp, value
		}
		if _, _, err := a.PutOffset(ctx, mine, stream, word); err != nil {
			return 0, err
		}
		answer, answered, err := a.QueryOffset(ctx, theirs, stream)
		switch {
		case err != nil:
			return 0, err
		case won && !answered:
			return value, Put(a, name, value)
		case !won && answered:
			value = answer
		}
		if !retry.Sleep(ctx, rand.N(time.Millisecond<<min(round, 7))) { // Or two could spoil each other's rounds for ever.
			return 0, context.Cause(ctx)
		}
	}
}
