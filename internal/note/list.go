package note

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/warren/warren/internal/conn"
)

// A list is a row of notes that are written once. Each has an item's length, and a random
// number that names the notes with the item's bytes, which are stored first.

const (
	// MaxItems is the most items that a list takes.
	MaxItems   = 1024
	lengthBits = 16
	wordSize   = 7
	// lookAhead is how many places of a list are asked for at once.
	lookAhead = 16
)

func placeName(list string, index int) string { return Name("item", fmt.Sprint(index, " ", list)) }

func wordName(head int64, index int) string { return Name("word", fmt.Sprint(head, " ", index)) }

// Append adds an item of less than 64 KiB to a list that has at least so many, unless it is full.
func Append(a *conn.Attachment, list string, known int, item []byte) error {
	if known >= MaxItems || len(item) >= 1<<lengthBits {
		return nil
	}
	head := Kept | rand.Int64N(Kept>>lengthBits)<<lengthBits | int64(len(item))
	for i := 0; i*wordSize < len(item); i++ {
		var word [1 + wordSize]byte
		copy(word[1:], item[i*wordSize:])
		if _, _, err := a.PutOffset(a.Context(), wordName(head, i), a.Stream(), Wide(binary.BigEndian.Uint64(word[:]))); err != nil {
			return err
		}
	}
	for index := known; index < MaxItems; index++ {
		if stands, err := Once(a, placeName(list, index), head); err != nil || stands == head {
			return err
		}
	}
	return nil
}

// Items reads a list from an index on.
func Items(a *conn.Attachment, list string, from int) (items [][]byte, err error) {
	for {
		var places, words []string
		for i := range lookAhead {
			places = append(places, placeName(list, from+len(items)+i))
		}
		heads, err := a.QueryOffsets(a.Context(), a.Stream(), places...)
		if err != nil {
			return nil, err
		}
		if end := slices.IndexFunc(heads, func(s conn.StoredOffset) bool { return !s.Found }); end >= 0 {
			heads = heads[:end]
		}
		length := func(head conn.StoredOffset) int { return int(head.Offset & (1<<lengthBits - 1)) }
		for _, head := range heads {
			for i := 0; i*wordSize < length(head); i++ {
				words = append(words, wordName(head.Offset, i))
			}
		}
		stored, err := a.QueryOffsets(a.Context(), a.Stream(), words...)
		if err != nil {
			return nil, err
		}
		for _, head := range heads {
			var item []byte
			for ; len(item) < length(head); stored = stored[1:] {
				item = append(item, binary.BigEndian.AppendUint64(nil, uint64(stored[0].Offset))[1:]...)
			}
			items = append(items, item[:length(head)])
		}
		if len(heads) < lookAhead || from+len(items) >= MaxItems {
			return items, a.AwaitCommit(a.Context())
		}
	}
}
