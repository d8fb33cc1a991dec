package wire

import "encoding/binary"

// Sequence is the broker's record of the highest id under a publisher's name.
type Sequence struct {
	Name string
	ID   uint64
	// At is the offset that the next chunk was to get when the broker took that id. Only a
	// snapshot has it.
	At int64
}

// Sequences reads the sequences in a trailer, or in the one entry of a tracking chunk. It
// passes over stored offsets and times.
func Sequences(data []byte, snapshot bool) (found []Sequence, err error) {
	const sequence, numberSize = 0, 8
	for len(data) > 0 {
		numbers := numberSize
		if data[0] == sequence && snapshot {
			numbers += numberSize
		}
		if len(data) < 2 || len(data) < 2+int(data[1])+numbers {
			return nil, corrupt("the broker's tracking data ends in the middle of a record")
		}
		kind, name, rest := data[0], data[2:2+int(data[1])], data[2+int(data[1]):]
		data = rest[numbers:]
		if kind != sequence {
			continue
		}
		s := Sequence{Name: string(name), ID: binary.BigEndian.Uint64(rest[numbers-numberSize:])}
		if snapshot {
			s.At = int64(binary.BigEndian.Uint64(rest))
		}
		found = append(found, s)
	}
	return found, nil
}
