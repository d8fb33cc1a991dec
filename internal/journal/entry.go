package journal

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/fields"
	"github.com/warren/warren/internal/note"
)

// Kind is the first byte of an entry. The kinds that are not used yet are for later versions,
// which is why a reader refuses them.
type Kind uint8

const (
	// Input starts the entries of one run of a handler.
	Input Kind = iota + 1
	// Output is a message that the run has sent.
	Output
	// Changes are of state, as package keyed lays them out.
	Changes
)

// Entry is one item of a record.
type Entry struct {
	Kind Kind
	// Input is set by an entry of that kind. Moved says that the source had a barrier since the last.
	Input note.Input
	Moved bool
	// Destination and Message are set by an output.
	Destination uint32
	Message     engine.Prepared
	// Changes is set by an entry of that kind.
	Changes []byte
}

// AppendInput adds an entry of the kind [Input].
func AppendInput(dst []byte, in note.Input, moved bool) []byte {
	dst = binary.AppendUvarint(append(dst, byte(Input), flag(moved)), uint64(in.Offset))
	return binary.AppendUvarint(binary.AppendUvarint(dst, in.Epoch), uint64(in.Millis))
}

// AppendOutput adds an entry of the kind [Output].
func AppendOutput(dst []byte, destination uint32, m *engine.Prepared) []byte {
	dst = binary.AppendUvarint(append(dst, byte(Output), flag(m.Keyed)), uint64(destination))
	return appendSized(appendSized(appendSized(dst, m.Key), m.Filter), m.Encoded)
}

// AppendChanges adds an entry of the kind [Changes].
func AppendChanges(dst, changes []byte) []byte {
	return appendSized(append(dst, byte(Changes), 0), changes)
}

func appendSized[T string | []byte](dst []byte, v T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(v))), v...)
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// Parse reads the first of some entries into e, and leaves the fields of other kinds as they
// are. An output's key and encoding are parts of entries.
func (e *Entry) Parse(entries []byte) (rest []byte, err error) {
	if len(entries) < 2 {
		return nil, errNoPart
	}
	f, set := fields.Reader{Rest: entries[2:]}, entries[1] != 0
	switch e.Kind = Kind(entries[0]); e.Kind {
	case Input:
		e.Input, e.Moved = note.Input{Offset: int64(f.Number()), Epoch: f.Number(), Millis: int64(f.Number())}, set
	case Output:
		e.Destination = uint32(f.Number())
		key := f.Sized()
		e.Message = engine.Prepared{Keyed: set, Key: unsafe.String(unsafe.SliceData(key), len(key)), Filter: string(f.Sized()), Encoded: f.Sized()}
	case Changes:
		e.Changes = f.Sized()
	default:
		return nil, fmt.Errorf("%w (entry %d)", errLater, e.Kind)
	}
	if f.Short {
		return nil, errNoPart
	}
	return f.Rest, nil
}
