package note

import (
	"hash/crc32"
	"strconv"
)

// Copy is the name of the note in a copy's source that has the [Identity] of a group's destination.
func Copy(group string) string { return Name("copy", group) }

// Placed is the name of the note in a shovel's source that has, plus [Kept], the first offset
// whose message is placed by its partition if it has no key.
func Placed(group string) string { return Name("placed", group) }

// Chosen is the name of the note that says that the dead letter at an offset has been sent ahead
// of a group. Its value is the offset, so retention removes it after the letter.
func Chosen(group string, offset int64) string {
	return LastChosen(group) + "-" + strconv.FormatInt(offset, 10)
}

// LastChosen is the name of an offset past which there is no [Chosen] note.
func LastChosen(group string) string { return Name("chosen", group) }

// Redrive is the name of a group's [Redriving] in a dead-letter stream.
func Redrive(group string) string { return Name("redrive", group) }

// Redriving says where a redrive that has not ended sends its messages.
type Redriving int64

// NotRedriving says that the last redrive has ended.
const NotRedriving Redriving = Kept

// RedrivingTo stands for a destination, and a choice of dead letters, which is empty for all, by a hash.
func RedrivingTo(stream, choice string) Redriving {
	return Kept + 1 + Redriving(crc32.ChecksumIEEE([]byte(stream+choice)))
}
