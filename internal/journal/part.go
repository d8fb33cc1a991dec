package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/warren/warren/internal/note"
)

// format is the first byte of a part.
const format = 1

// Head is how far a journal has got.
type Head struct {
	// Salt is the group's when the latest record was written, or 0 if there is none.
	Salt int64
	// Reached is the last input that the records account for, whether or not it had outputs.
	Reached note.Input
	// Stateful says that the records are those of a pipeline with state, which keeps its place
	// among its changes and not in Reached.
	Stateful bool
	Saved    saved
}

// position is a place between two records.
type position struct {
	Link
	Head
}

// Link is where a chain goes on.
type Link struct {
	Next int64  // the offset in its stream
	ID   uint64 // of the part before it, or 0
}

// header starts each part, in big-endian order. A piece of its record's entries follows.
type header struct {
	Format      uint8
	First, Last bool // of its record
	ID, Follows uint64
	Head        // once its record is whole
	// Checkpoint is a position before which all outputs are stored. That is true even if the
	// part does not count, so a reader can start from the checkpoint of any part.
	Checkpoint position
	// Identity is that of the journal which the part is for. A former owner can write to a later
	// one of the same name, and nothing in its part is true there.
	Identity int64
	// Packed says that the piece is an S2 block.
	Packed bool
}

var (
	errNoPart = errors.New("a message in it is not a pipeline's record")
	errLater  = errors.New("it was written by a later version of Warren: upgrade this member")
)

func (h *header) appendTo(dst []byte) []byte {
	dst, _ = binary.Append(dst, binary.BigEndian, h) // It fails only for a type without a fixed size.
	return dst
}

func parsePart(body []byte) (h header, data []byte, err error) {
	n, err := binary.Decode(body, binary.BigEndian, &h)
	switch {
	case err != nil || h.Format == 0 || h.Format >= '\t': // Text starts at a tab.
		return h, nil, errNoPart
	case h.Format != format:
		return h, nil, fmt.Errorf("%w (format %d)", errLater, h.Format)
	case h.Checkpoint.Next < 0:
		return h, nil, errNoPart
	}
	return h, body[n:], nil
}

// minPacked is the least that is worth compressing. Each byte costs the broker more than that does.
const minPacked = 4 << 10

// appendPart adds a header and its piece of a record's entries.
func appendPart(dst []byte, h header, piece []byte) []byte {
	if len(piece) >= minPacked {
		h.Packed = true
		part := slices.Grow(h.appendTo(dst), s2.MaxEncodedLen(len(piece)))
		if packed := s2.Encode(part[len(part):cap(part)], piece); len(packed) < len(piece) {
			return part[:len(part)+len(packed)]
		}
		dst, h.Packed = part[:len(dst)], false
	}
	return append(h.appendTo(dst), piece...)
}

// unpack gives the entries in a packed piece, in buf if that has room.
func unpack(buf, packed []byte) ([]byte, error) {
	if size, err := s2.DecodedLen(packed); err != nil || size > maxPart {
		return nil, errNoPart
	}
	piece, err := s2.Decode(buf[:cap(buf)], packed)
	if err != nil {
		return nil, errNoPart
	}
	return piece, nil
}

// chain decides which parts count. A part counts if it follows the last one that did, so every
// reader comes to the same records, whoever wrote them and however often.
type chain struct {
	last    uint64   // the ID of the last part that counts
	whole   position // after the last whole record
	partial []byte   // the entries of a record that has begun
	keep    int      // the most room in that which is kept for the next
}

func chainAt(p position) chain { return chain{last: p.ID, whole: p} }

// unfinished reports whether the last part that counts is not the last of its record.
func (c *chain) unfinished() bool { return c.last != c.whole.ID }

// add takes the part at an offset. If that is the last of a record, it gives the entries,
// which are valid until the next call.
func (c *chain) add(offset int64, h *header, data []byte) (counts bool, entries []byte, err error) {
	switch {
	case h.Follows != c.last:
		return false, nil, nil
	case h.First: // Its writer has given up on a record that another left unfinished.
		c.partial = c.partial[:0]
	case !c.unfinished() || len(c.partial)+len(data) > maxRecord:
		return false, nil, errNoPart
	}
	c.last = h.ID
	if !h.First || !h.Last {
		c.partial = append(c.partial, data...)
		data = c.partial
	}
	if !h.Last {
		return true, nil, nil
	}
	if cap(c.partial) > c.keep {
		c.partial = nil
	}
	c.whole = position{Link{offset + 1, h.ID}, h.Head}
	return true, data, nil
}
