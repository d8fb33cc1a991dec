package workload

import (
	"encoding/binary"

	"github.com/warren/warren/internal/rig/ledger"
)

// Mark says what a message is for.
type Mark byte

// The marks.
const (
	Numbered Mark = 'n'
	Probe    Mark = 'p' // a rig's own, which workloads pass over
	Stale    Mark = 's' // a copy of the message before it, which claims to be much older
	Closing  Mark = 'z' // a partition's last message
)

// BodySize is the length of every body, with its padding.
const BodySize = 100

// Body makes a body.
func Body(mark Mark, m ledger.Message) []byte {
	body := append(make([]byte, 0, BodySize), byte(mark), m.Index)
	body = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(body, m.Key), m.Number)
	return binary.BigEndian.AppendUint64(body, uint64(m.Run))[:BodySize]
}

// Parse undoes Body. Any other body is a numbered one that nobody sent.
func Parse(body []byte) (Mark, ledger.Message) {
	if len(body) != BodySize {
		return Numbered, ledger.Message{Number: ledger.NoNumber}
	}
	return Mark(body[0]), ledger.Message{
		Index: body[1], Key: binary.BigEndian.Uint16(body[2:]), Number: binary.BigEndian.Uint32(body[4:]), Run: ledger.Run(binary.BigEndian.Uint64(body[8:])),
	}
}
