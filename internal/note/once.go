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
func race(l *conn.Lease, door string, open conn.StoredOffset) (won bool, err error) {
	ctx, stream, sheet, signature := l.Context(), l.Stream(), Name("sign", door), Kept|rand.Int64N(Kept)
	if _, _, err := l.PutOffset(ctx, sheet, stream, signature); err != nil {
		return false, err
	}
	state, err := l.QueryOffsets(ctx, stream, door)
	if err != nil || state[0] != open {
		return false, err
	}
	if _, _, err := l.PutOffset(ctx, door, stream, Kept); err != nil {
		return false, err
	}
	last, _, err := l.QueryOffset(ctx, sheet, stream)
	return last == signature, err
}

// Once stores a note unless it exists, and gives the value that stands. All callers get the
// same, however they stall or die, and the note never holds another.
//
// They agree in rounds. A round's winner offers its value, and has decided unless the round
// has been given up by then. The others give the round up and then take the offer, if there
// is one, into the next. So a value that is decided is the only one that is left.
func Once(l *conn.Lease, name string, value int64) (int64, error) {
	ctx, stream := l.Context(), l.Stream()
	for round := 0; ; round++ {
		stored, found, err := l.QueryOffset(ctx, name, stream)
		if err != nil {
			return 0, err
		}
		if found {
			return stored, l.AwaitCommit(ctx) // Whoever stored it may have died before that.
		}
		of := fmt.Sprint(round, " ", name)
		offer, givenUp := Name("offer", of), Name("over", of)
		won, err := race(l, Name("door", of), conn.StoredOffset{})
		if err != nil {
			return 0, err
		}
		mine, theirs, word := givenUp, offer, int64(Kept)
		if won {
			mine, theirs, word = offer, givenUp, value
		}
		if _, _, err := l.PutOffset(ctx, mine, stream, word); err != nil {
			return 0, err
		}
		answer, answered, err := l.QueryOffset(ctx, theirs, stream)
		switch {
		case err != nil:
			return 0, err
		case won && !answered:
			return value, Put(l, name, value)
		case !won && answered:
			value = answer
		}
		if !retry.Sleep(ctx, rand.N(time.Millisecond<<min(round, 7))) { // Or two could spoil each other's rounds for ever.
			return 0, context.Cause(ctx)
		}
	}
}
