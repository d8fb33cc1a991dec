package wire

import (
	"bytes"
	"encoding/binary"
	"net"
	"strconv"
)

// Reader takes the fields of one incoming frame in order. Past the frame's
// end it returns zero values, and Err says so.
type Reader struct {
	b     []byte
	short bool
}

// NewReader reads b, which is a frame after its key and version.
func NewReader(b []byte) Reader { return Reader{b: b} }

// Err reports whether the frame ended before a field did.
func (r *Reader) Err() error {
	if r.short {
		return corrupt("a frame ends inside a field")
	}
	return nil
}

// Clone returns a reader with its own copy of what is left.
func (r *Reader) Clone() Reader { return Reader{b: bytes.Clone(r.b), short: r.short} }

var zeros [8]byte

func (r *Reader) take(n int) []byte {
	if n > len(r.b) {
		r.b, r.short = nil, true
		return zeros[:min(n, len(zeros))]
	}
	b := r.b[:n]
	r.b = r.b[n:]
	return b
}

// Uint8 reads one.
func (r *Reader) Uint8() uint8 { return r.take(1)[0] }

// Uint16 reads one.
func (r *Reader) Uint16() uint16 { return binary.BigEndian.Uint16(r.take(2)) }

// Uint32 reads one.
func (r *Reader) Uint32() uint32 { return binary.BigEndian.Uint32(r.take(4)) }

// Uint64 reads one.
func (r *Reader) Uint64() uint64 { return binary.BigEndian.Uint64(r.take(8)) }

// Code reads a response code.
func (r *Reader) Code() Code { return Code(r.Uint16()) }

// Text reads a string; a null one is empty.
func (r *Reader) Text() string {
	return string(r.take(max(int(int16(r.Uint16())), 0)))
}

// Count reads the length of an array whose elements take at least width bytes.
func (r *Reader) Count(width int) int {
	n := r.Uint32()
	if uint64(n)*uint64(width) > uint64(len(r.b)) {
		r.b, r.short = nil, true
		return 0
	}
	return int(n)
}

// Texts reads an array of strings.
func (r *Reader) Texts() []string {
	list := make([]string, r.Count(2))
	for i := range list {
		list[i] = r.Text()
	}
	return list
}

// Properties reads an array of names and values.
func (r *Reader) Properties() map[string]string {
	m := map[string]string{}
	for range r.Count(4) {
		name := r.Text()
		m[name] = r.Text()
	}
	return m
}

// IDs are the publishing ids of a confirm, still in the frame's buffer.
type IDs []byte

// Len is the number of ids.
func (ids IDs) Len() int { return len(ids) / 8 }

// At returns the id at index i.
func (ids IDs) At(i int) uint64 { return binary.BigEndian.Uint64(ids[8*i:]) }

// IDs reads an array of publishing ids.
func (r *Reader) IDs() IDs { return r.take(8 * r.Count(8)) }

// Versions reads the highest version of each command that the broker has.
func (r *Reader) Versions() map[Key]uint16 {
	m := map[Key]uint16{}
	for range r.Count(6) {
		key, _, highest := Key(r.Uint16()), r.Uint16(), r.Uint16()
		m[key] = highest
	}
	return m
}

// Stats are the first offsets of three of a stream's chunks, or -1 when it is
// empty. None need be a message: the broker writes chunks of its own.
type Stats struct{ First, Last, Committed int64 }

// Stats reads a stream's statistics.
func (r *Reader) Stats() Stats {
	s := Stats{-1, -1, -1}
	for range r.Count(10) {
		switch name, v := r.Text(), int64(r.Uint64()); name {
		case "first_chunk_id":
			s.First = v
		case "last_chunk_id":
			s.Last = v
		case "committed_chunk_id":
			s.Committed = v
		}
	}
	s.Last = max(s.Last, s.Committed)
	return s
}

// Placement is where a stream lives, as advertised host:port addresses.
type Placement struct {
	Code     Code
	Leader   string // empty while there is none
	Replicas []string
}

// Placements reads the answer to a metadata request.
func (r *Reader) Placements() map[string]Placement {
	nodes := map[uint16]string{}
	for range r.Count(8) {
		ref, host, port := r.Uint16(), r.Text(), r.Uint32()
		nodes[ref] = net.JoinHostPort(host, strconv.FormatUint(uint64(port), 10))
	}
	streams := map[string]Placement{}
	for range r.Count(10) {
		name := r.Text()
		p := Placement{Code: r.Code(), Leader: nodes[r.Uint16()]}
		for range r.Count(2) {
			if addr, ok := nodes[r.Uint16()]; ok {
				p.Replicas = append(p.Replicas, addr)
			}
		}
		streams[name] = p
	}
	return streams
}
