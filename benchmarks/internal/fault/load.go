package fault

import (
	"encoding/binary"
	"time"
)

// The shape of the super stream under faults, and of its group.
const (
	Partitions = 6
	Members    = 3
)

// A body under faults is a mark, a number and padding.
const (
	MarkNumbered = 'n'
	MarkProbe    = 'p'
	MarkClosing  = 'z'
	NumberedSize = 100

	// DrainTime is how long a client has, after the last fault, to finish.
	DrainTime = 30 * time.Second
)

// NumberedBody makes a body.
func NumberedBody(mark byte, number uint32) []byte {
	body := make([]byte, NumberedSize)
	body[0] = mark
	binary.BigEndian.PutUint32(body[1:], number)
	return body
}

// ParseNumberedBody returns zeros for any other body.
func ParseNumberedBody(body []byte) (mark byte, number uint32) {
	if len(body) != NumberedSize {
		return 0, 0
	}
	return body[0], binary.BigEndian.Uint32(body[1:])
}

// BurstInterval is the time between bursts, and between the messages of a probe.
const BurstInterval = 20 * time.Millisecond

// InBursts paces a sender as often as the probe sends. Evenly spaced messages
// make a chunk each, and replicating those leaves a small machine no time to
// start a node.
func InBursts(wait time.Duration) { time.Sleep(max(wait, BurstInterval)) }
