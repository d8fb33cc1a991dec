package note

import (
	"strings"

	"github.com/warren/warren/internal/wire"
)

const bookmarkPrefix = "warren-bookmark-"

// Bookmark is the name of the copy of a group's offset. It spells the group's name out, so
// that a listing finds the group. A name that is too long for that ends in a hash.
func Bookmark(group string) string {
	name := bookmarkPrefix + group
	if len(name) <= wire.MaxName {
		return name
	}
	hash := Name("of", group)
	return strings.ToValidUTF8(name[:wire.MaxName-len(hash)-1], "") + "~" + hash
}

// Bookmarked gives the group that a name is the bookmark of.
func Bookmarked(name string) (group string, ok bool) { return strings.CutPrefix(name, bookmarkPrefix) }

// Place is where a group stands in a partition. A bookmark is a copy of it that retention
// leaves, and that is there for a group whose offsets are in a store of its own.
type Place struct {
	// Exists says that the group has left a trace there.
	Exists bool
	// InStore says that its offsets are not the broker's.
	InStore bool
	// Stored says that Offset is the group's. Otherwise it is the one before its start.
	Stored bool
	Offset int64
}

// A bookmark has these bits beside [Kept], and below them the offset plus 1.
const (
	inStoreBit = 1 << 61
	storedBit  = 1 << 60
)

// ParseBookmark reads a bookmark. One below [Kept] is of a group that was forgotten.
func ParseBookmark(value int64) Place {
	if value < Kept {
		return Place{}
	}
	return Place{Exists: true, InStore: value&inStoreBit != 0, Stored: value&storedBit != 0, Offset: value&(storedBit-1) - 1}
}

// Value is the place as a bookmark.
func (p Place) Value() int64 {
	value := Kept | (min(max(p.Offset, -1), storedBit-2) + 1)
	if p.InStore {
		value |= inStoreBit
	}
	if p.Stored {
		value |= storedBit
	}
	return value
}
