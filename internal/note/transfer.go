package note

import "hash/crc32"

// Copy is the name of the note in a copy's source that has the [Identity] of a group's destination.
func Copy(group string) string { return Name("copy", group) }

// Redrive is the name of a group's [Redriving] in a dead-letter stream.
func Redrive(group string) string { return Name("redrive", group) }

// Redriving says where a redrive that has not ended sends its messages.
type Redriving int64

// NotRedriving says that the last redrive has ended.
const NotRedriving Redriving = Kept

// RedrivingTo stands for a destination, by a hash of its name.
func RedrivingTo(stream string) Redriving {
	return Kept + 1 + Redriving(crc32.ChecksumIEEE([]byte(stream)))
}
