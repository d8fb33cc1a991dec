package note

// Lines is the name of the [Fingerprint] of the lines that a named load may have sent.
func Lines(producer string) string { return Name("lines", producer) }

// Fingerprint stands for the first lines of an input, by their count and a checksum.
type Fingerprint int64

// sumBits is how much of the checksum a note has room for, below the count of lines.
const sumBits = 29

// NewFingerprint keeps the high bits of sum.
func NewFingerprint(lines int64, sum uint32) Fingerprint {
	return Fingerprint(Wide(uint64(lines)<<sumBits | uint64(sum>>(32-sumBits))))
}

// Lines is the count. It is 0 for a note that was not found.
func (f Fingerprint) Lines() int64 { return int64(Narrow(int64(f)) >> sumBits) }

// Unnoted is the name of the last sequence that a producer had stored before it had [Lines].
func Unnoted(producer string) string { return Name("unnoted", producer) }

// UnnotedValue is a sequence as the note named by [Unnoted].
func UnnotedValue(sequence uint64) int64 { return Kept | int64(sequence) }

// ParseUnnoted undoes [UnnotedValue].
func ParseUnnoted(value int64) uint64 { return uint64(value &^ Kept) }
