package note

import (
	"math/rand/v2"
	"strconv"

	"github.com/warren/warren/internal/conn"
)

// A stream keeps spare numbers on a shelf of notes, each of which is empty or has one. A
// number is taken at most once. One that a race leaves with nobody is only lost.

// shelfSize bounds the spare numbers that a stream keeps.
const shelfSize = 32

// placeOnShelf picks at random among the places that are full, or among those that are not.
func placeOnShelf(l *conn.Lease, full bool) (place string, held conn.StoredOffset, err error) {
	places := make([]string, shelfSize)
	for i := range places {
		places[i] = Name("spare", strconv.Itoa(i))
	}
	stored, err := l.QueryOffsets(l.Context(), l.Stream(), places...)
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

// PutSpare leaves a number of 63 bits for one caller of [TakeSpare], if there is room. No
// number may be put twice.
func PutSpare(l *conn.Lease, number uint64) error {
	place, _, err := placeOnShelf(l, false)
	if place != "" {
		_, _, err = l.PutOffset(l.Context(), place, l.Stream(), Wide(number))
	}
	return err
}

// TakeSpare gives a number that nobody else will get, if there is one.
func TakeSpare(l *conn.Lease) (number uint64, ok bool, err error) {
	place, held, err := placeOnShelf(l, true)
	if place == "" {
		return 0, false, err
	}
	if ok, err = race(l, place, held); ok {
		err = l.AwaitCommit(l.Context())
	}
	return Narrow(held.Offset), ok && err == nil, err
}
