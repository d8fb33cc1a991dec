package amqp10

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"time"
	"unicode/utf8"
)

// maxEmptyElements bounds, per message, array elements that take no bytes,
// since ten bytes can otherwise declare four billion nulls.
const maxEmptyElements = 1 << 16

// split cuts the payload of a value with the given constructor off b.
func split(code byte, b []byte) (payload, rest []byte, err error) {
	var n uint64
	switch code >> 4 {
	case 0x4:
	case 0x5, 0x6, 0x7, 0x8, 0x9:
		n = 1 << (code>>4 - 0x5)
	case 0xa, 0xc, 0xe:
		if len(b) < 1 {
			return nil, nil, errTruncated
		}
		n, b = uint64(b[0]), b[1:]
	case 0xb, 0xd, 0xf:
		if len(b) < 4 {
			return nil, nil, errTruncated
		}
		n, b = uint64(binary.BigEndian.Uint32(b)), b[4:]
	default:
		return nil, nil, malformed("unknown type 0x%02x", code)
	}
	if n > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:n:n], b[n:], nil
}

// next cuts one value off b without decoding it, passing over descriptors.
func next(b []byte) (code byte, payload, rest []byte, err error) {
	for want := 1; want > 0; {
		if len(b) == 0 {
			return 0, nil, nil, errTruncated
		}
		code, b = b[0], b[1:]
		if code == codeDescribed {
			want++
			continue
		}
		if payload, b, err = split(code, b); err != nil {
			return 0, nil, nil, err
		}
		want--
	}
	return code, payload, b, nil
}

// counted cuts the element count off a list's, map's or array's payload.
func counted(code byte, p []byte) (count uint32, elements []byte, err error) {
	switch {
	case code == codeList0:
		return 0, nil, nil
	case code&wide == 0 && len(p) >= 1:
		return uint32(p[0]), p[1:], nil
	case code&wide != 0 && len(p) >= 4:
		return binary.BigEndian.Uint32(p), p[4:], nil
	}
	return 0, nil, errTruncated
}

// decoder holds the limits of one message. What it returns shares no memory
// with its input.
type decoder struct {
	depth   int
	empty   uint64
	notText bool // a string or symbol was not UTF-8
}

func (d *decoder) enter() error {
	d.depth++
	if d.depth > MaxDepth {
		return fmt.Errorf("%w: %w", ErrMalformed, errTooDeep)
	}
	return nil
}

func (d *decoder) leave() { d.depth-- }

func (d *decoder) value(b []byte) (v any, rest []byte, err error) {
	if len(b) == 0 {
		return nil, nil, errTruncated
	}
	if b[0] != codeDescribed {
		return d.element(b[0], b[1:])
	}
	defer d.leave()
	if err := d.enter(); err != nil {
		return nil, nil, err
	}
	var described Described
	if described.Descriptor, b, err = d.value(b[1:]); err != nil {
		return nil, nil, err
	}
	described.Value, b, err = d.value(b)
	return described, b, err
}

func (d *decoder) element(code byte, b []byte) (v any, rest []byte, err error) {
	p, rest, err := split(code, b)
	if err != nil {
		return nil, nil, err
	}
	v, err = d.payload(code, p)
	return v, rest, err
}

func (d *decoder) payload(code byte, p []byte) (any, error) {
	switch code {
	case codeList0, codeList8, codeList32:
		return d.list(code, p)
	case codeMap8, codeMap32:
		return d.mapping(code, p)
	case codeArray8, codeArray32:
		return d.array(code, p)
	case codeString8, codeString32, codeSymbol8, codeSymbol32:
		d.notText = d.notText || !utf8.Valid(p)
	}
	return scalar(code, p)
}

func (d *decoder) list(code byte, p []byte) ([]any, error) {
	defer d.leave()
	if err := d.enter(); err != nil {
		return nil, err
	}
	count, p, err := counted(code, p)
	if err != nil {
		return nil, err
	}
	if uint64(count) > uint64(len(p)) {
		return nil, malformed("%d elements cannot fit in %d bytes", count, len(p))
	}
	// Grown as elements prove real, since nested lists can each declare the same bytes.
	list := make([]any, 0, min(count, 64))
	for range count {
		var v any
		if v, p, err = d.value(p); err != nil {
			return nil, err
		}
		list = append(list, v)
	}
	return list, nil
}

func (d *decoder) pairs(code byte, p []byte) ([]any, error) {
	flat, err := d.list(code, p)
	if err == nil && len(flat)%2 != 0 {
		err = malformed("a map has a key without a value")
	}
	return flat, err
}

func (d *decoder) mapping(code byte, p []byte) (any, error) {
	flat, err := d.pairs(code, p)
	if err != nil {
		return nil, err
	}
	byName := make(map[string]any, len(flat)/2)
	for i := 0; i < len(flat); i += 2 {
		name, ok := flat[i].(string)
		if !ok {
			entries := make(Map, len(flat)/2)
			for j := range entries {
				entries[j] = MapEntry{flat[2*j], flat[2*j+1]}
			}
			return entries, nil
		}
		byName[name] = flat[i+1]
	}
	return byName, nil
}

func (d *decoder) array(code byte, p []byte) (Array, error) {
	defer d.leave()
	if err := d.enter(); err != nil {
		return nil, err
	}
	count, p, err := counted(code, p)
	if err != nil {
		return nil, err
	}
	if count == 0 {
		return Array{}, nil
	}
	var descriptor any
	described := len(p) > 0 && p[0] == codeDescribed
	if described {
		if descriptor, p, err = d.value(p[1:]); err != nil {
			return nil, err
		}
	}
	if len(p) == 0 {
		return nil, errTruncated
	}
	code, p = p[0], p[1:]
	if code>>4 == 0x4 {
		d.empty += uint64(count)
		if d.empty > maxEmptyElements {
			return nil, malformed("arrays hold more than %d elements of no width", maxEmptyElements)
		}
	}
	array := make(Array, 0, min(count, 64))
	for range count {
		var v any
		if v, p, err = d.element(code, p); err != nil {
			return nil, err
		}
		if described {
			v = Described{descriptor, v}
		}
		array = append(array, v)
	}
	return array, nil
}

func scalar(code byte, p []byte) (any, error) {
	be := binary.BigEndian
	switch code {
	case codeNull:
		return nil, nil
	case codeTrue, codeFalse:
		return code == codeTrue, nil
	case codeBool:
		return p[0] != 0, nil
	case codeUbyte:
		return p[0], nil
	case codeUshort:
		return be.Uint16(p), nil
	case codeUint0:
		return uint32(0), nil
	case codeSmallUint:
		return uint32(p[0]), nil
	case codeUint:
		return be.Uint32(p), nil
	case codeUlong0:
		return uint64(0), nil
	case codeSmallUlong:
		return uint64(p[0]), nil
	case codeUlong:
		return be.Uint64(p), nil
	case codeByte:
		return int8(p[0]), nil
	case codeShort:
		return int16(be.Uint16(p)), nil
	case codeSmallInt:
		return int32(int8(p[0])), nil
	case codeInt:
		return int32(be.Uint32(p)), nil
	case codeSmallLong:
		return int64(int8(p[0])), nil
	case codeLong:
		return int64(be.Uint64(p)), nil
	case codeFloat:
		return math.Float32frombits(be.Uint32(p)), nil
	case codeDouble:
		return math.Float64frombits(be.Uint64(p)), nil
	case codeDecimal32, codeDecimal64, codeDecimal128:
		return Decimal(bytes.Clone(p)), nil
	case codeChar:
		return Char(be.Uint32(p)), nil
	case codeTimestamp:
		return time.UnixMilli(int64(be.Uint64(p))).UTC(), nil
	case codeUUID:
		return UUID(p), nil
	case codeBinary8, codeBinary32:
		return bytes.Clone(p), nil
	case codeString8, codeString32:
		return string(p), nil
	case codeSymbol8, codeSymbol32:
		return Symbol(p), nil
	}
	return nil, malformed("unknown type 0x%02x", code)
}
