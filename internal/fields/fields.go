// Package fields reads the varints, and the bytes with a size before them, that a pipeline stores.
package fields

import "encoding/binary"

// Reader takes fields from the front of Rest. Past its end it gives zero values, and is Short.
type Reader struct {
	Rest  []byte
	Short bool
}

// Number reads an unsigned varint.
func (r *Reader) Number() uint64 {
	v, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		r.Rest, r.Short = nil, true
		return 0
	}
	r.Rest = r.Rest[n:]
	return v
}

// Signed reads a signed varint.
func (r *Reader) Signed() int64 {
	v := r.Number()
	return int64(v>>1) ^ -int64(v&1)
}

// Sized reads a size, and gives that many bytes without copying them.
func (r *Reader) Sized() (v []byte) {
	n := r.Number()
	if n > uint64(len(r.Rest)) {
		r.Rest, r.Short = nil, true
		return nil
	}
	v, r.Rest = r.Rest[:n], r.Rest[n:]
	return v
}
