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

// Start is the name of the offset, plus [Kept], at which a new group begins a partition.
func Start(group string) string { return Name("start", group) }

// Beacon is the name of the number by which a partition's owner shows that it lives.
func Beacon(group string) string { return Name("owner", group) }

// Claim is the name of the number by which a member asks for a partition.
func Claim(group string) string { return Name("claim", group) }
