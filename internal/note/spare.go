package note

import (
	"math/rand/v2"
	"strconv"

	"github.com/warren/warren/internal/conn"
)

// A stream keeps spare names on a shelf of notes, each of which is empty or has one. A
// name is taken at most once. One that a race leaves with nobody is only lost.

const (
	// shelfSize bounds the spare names that a stream keeps.
	shelfSize = 32
	// SpareBits is the size of a spare name's number. Its note has that, and how many rounds
	// of ids the name has used.
	SpareBits  = 48
	roundBits  = 15
	idsInRound = 1 << 40
)

// Spare is a producer's automatic name that is handed on through the stream.
type Spare struct {
	Number uint64
	// LastID is no less than any id that the name has had. Storing rounds it up.
	LastID uint64
}

// placeOnShelf picks at random among the places that are full, or among those that are not.
func placeOnShelf(a *conn.Attachment, full bool) (place string, held conn.StoredOffset, err error) {
	places := make([]string, shelfSize)
	for i := range places {
		places[i] = Name("spare", strconv.Itoa(i))
	}
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), places...)
	if err != nil {
		return "", held, err
	}
	for _, i := range rand.Perm(shelfSize) {
		if (stored[i].Offset < 0) == full {
			return places[i], stored[i], nil
		}
	}
	return "", held, nil
}

// PutSpare leaves a name for one caller of [TakeSpare], if there is room and the name has ids
// left. No name may be put twice.
func PutSpare(a *conn.Attachment, s Spare) error {
	rounds := s.LastID/idsInRound + 1
	if rounds >= 1<<roundBits {
		return nil
	}
	place, _, err := placeOnShelf(a, false)
	if place != "" {
		_, _, err = a.PutOffset(a.Context(), place, a.Stream(), Wide(s.Number<<roundBits|rounds))
	}
	return err
}

// TakeSpare gives a name that nobody else will get, if there is one.
func TakeSpare(a *conn.Attachment) (s Spare, ok bool, err error) {
	place, held, err := placeOnShelf(a, true)
	if place == "" {
		return s, false, err
	}
	if ok, err = race(a, place, held); ok {
		err = a.AwaitCommit(a.Context())
	}
	packed := Narrow(held.Offset)
	return Spare{Number: packed >> roundBits, LastID: packed % (1 << roundBits) * idsInRound}, ok && err == nil, err
}
