package keyed

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/warren/warren/internal/fields"
)

// op is the first byte of a change. A table's number, a key and a value follow, the last two
// with their sizes, and then for opSetDue a time. All numbers are varints.
type op uint8

const (
	opSet op = iota + 1
	opSetDue
	opDelete
	opDefine // the key is the table's name, and the value its kind
	opEmpty
)

// maxTables bounds the names that a partition's state has ever had.
const maxTables = 1 << 12

// ErrMalformed is a change that does not parse.
var ErrMalformed = errors.New("a change of state does not parse")

type change struct {
	op    op
	table int
	key   string
	value []byte
	due   int64
}

func set(table int, key string, value []byte, due int64) change {
	if due == Never {
		return change{opSet, table, key, value, due}
	}
	return change{opSetDue, table, key, value, due}
}

func (c change) appendTo(dst []byte) []byte {
	dst = binary.AppendUvarint(append(dst, byte(c.op)), uint64(c.table))
	dst = append(binary.AppendUvarint(dst, uint64(len(c.key))), c.key...)
	dst = append(binary.AppendUvarint(dst, uint64(len(c.value))), c.value...)
	if c.op == opSetDue {
		dst = binary.AppendVarint(dst, c.due)
	}
	return dst
}

// parse reads the first of some changes, whose bytes it shares.
func (c *change) parse(changes []byte) (rest []byte, err error) {
	f := fields.Reader{Rest: changes[1:]}
	table, key := f.Number(), f.Sized()
	*c = change{op(changes[0]), int(table), unsafe.String(unsafe.SliceData(key), len(key)), f.Sized(), Never}
	if c.op == opSetDue {
		c.due = f.Signed()
	}
	if f.Short || table >= maxTables || c.op < opSet || c.op > opEmpty || c.op == opDefine && len(c.value) != 1 {
		return nil, ErrMalformed
	}
	return f.Rest, nil
}

// AppendMark adds a change to table 0, in which the store's owner keeps its own place.
func AppendMark(dst []byte, name string, value []byte) []byte {
	return set(0, name, value, Never).appendTo(dst)
}
