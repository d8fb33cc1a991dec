package wire

import (
	"encoding/binary"
	"fmt"
	"math"
)

// Frame builds one outgoing frame. Its first error sticks, and Finish returns it.
type Frame struct {
	b     []byte
	start int
	err   error
}

// Begin starts a version 1 frame at the end of dst.
func Begin(dst []byte, key Key) Frame {
	return Frame{b: append(dst, 0, 0, 0, 0, byte(key>>8), byte(key), 0, 1), start: len(dst)}
}

// Request starts a frame that gets an answer. SetCorrelation numbers it later.
func Request(key Key) Frame { return Begin(nil, key).Uint32(0) }

// SetCorrelation numbers a finished request.
func SetCorrelation(frame []byte, id uint32) { binary.BigEndian.PutUint32(frame[8:], id) }

// Uint8 adds v.
func (f Frame) Uint8(v uint8) Frame { f.b = append(f.b, v); return f }

// Uint16 adds v.
func (f Frame) Uint16(v uint16) Frame { f.b = binary.BigEndian.AppendUint16(f.b, v); return f }

// Uint32 adds v.
func (f Frame) Uint32(v uint32) Frame { f.b = binary.BigEndian.AppendUint32(f.b, v); return f }

// Int64 adds v.
func (f Frame) Int64(v int64) Frame { f.b = binary.BigEndian.AppendUint64(f.b, uint64(v)); return f }

// Text adds a string.
func (f Frame) Text(s string) Frame {
	if len(s) > math.MaxInt16 {
		f.err = fmt.Errorf("a name of %d bytes is over the protocol's limit of %d", len(s), math.MaxInt16)
		return f
	}
	f = f.Uint16(uint16(len(s)))
	f.b = append(f.b, s...)
	return f
}

// Bytes adds a byte string.
func (f Frame) Bytes(b []byte) Frame {
	f = f.Uint32(uint32(len(b)))
	f.b = append(f.b, b...)
	return f
}

// Texts adds an array of strings.
func (f Frame) Texts(list []string) Frame {
	f = f.Uint32(uint32(len(list)))
	for _, s := range list {
		f = f.Text(s)
	}
	return f
}

// Properties adds an array of names and values.
func (f Frame) Properties(m map[string]string) Frame {
	f = f.Uint32(uint32(len(m)))
	for k, v := range m {
		f = f.Text(k).Text(v)
	}
	return f
}

// Offset adds an offset specification.
func (f Frame) Offset(spec OffsetSpec) Frame {
	f = f.Uint16(uint16(spec.Type))
	if spec.Type >= OffsetAt {
		f = f.Int64(spec.Value)
	}
	return f
}

// Finish returns the slice given to Begin, with the frame after it.
func (f Frame) Finish() ([]byte, error) {
	binary.BigEndian.PutUint32(f.b[f.start:], uint32(len(f.b)-f.start-4))
	return f.b, f.err
}

// Sizes of the parts of a publish frame.
const (
	PublishHeaderSize  = 13 // size, key, version, publisher, count
	EntryHeaderSize    = 12 // id and length; a version 2 entry adds 2 and its filter value
	SubEntryHeaderSize = 11 // type, count and both lengths; the id comes before it
)

// BeginPublish starts a publish frame.
func BeginPublish(dst []byte, publisher uint8) []byte {
	return append(dst, 0, 0, 0, 0, 0, byte(Publish), 0, 0, publisher, 0, 0, 0, 0)
}

// FinishPublish completes the publish frame that fills frame. If filtered, its
// entries have filter values, as version 2 of the command does.
func FinishPublish(frame []byte, entries int, filtered bool) {
	frame[7] = 1
	if filtered {
		frame[7] = 2
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	binary.BigEndian.PutUint32(frame[9:], uint32(entries))
}
