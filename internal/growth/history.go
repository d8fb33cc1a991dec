package growth

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Switch is a barrier as the first partition's notes keep it, for readers that start past the
// messages which carry it, and for producers that start later.
type Switch struct {
	// Count is how many partitions the producer routes over from then on.
	Count int
	// Counts has the counts that keys may have been hashed over. It is empty if the
	// producer has a routing of its own.
	Counts []int
	// By is a hash of the name whose sequences switched, or 0.
	By uint32
	// Deadline is when all producers should have switched, in milliseconds since the epoch.
	// Final says that the barrier was taken then.
	Deadline int64
	Final    bool
	Barrier  Barrier
	// From is where the partitions ended once all of Barrier was known. What comes after that can
	// wait for Barrier without making a cycle.
	From Barrier
}

// For leaves out of the barrier the partitions that cannot have had any of one partition's keys.
func (s *Switch) For(partition int) Barrier {
	c := slices.Clone(s.Barrier)
	for other := range c {
		shares := func(count int) bool { return other < count && (partition-other)%GCD(count, s.Count) == 0 }
		if len(s.Counts) > 0 && other != partition && !slices.ContainsFunc(s.Counts, shares) {
			c[other] = 0
		}
	}
	return c
}

// Precedes reports whether all of the barrier was stored before a message.
func (s *Switch) Precedes(partition int, offset int64) bool {
	return 0 <= partition && partition < len(s.From) && s.From[partition] <= offset
}

// GCD is the greatest common divisor. A key that two counts have routed is in partitions that are equal modulo theirs.
func GCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Max gives the earliest barrier that is not before c or other.
func (c Barrier) Max(other Barrier) Barrier {
	later := slices.Concat(c, other[min(len(c), len(other)):])
	for i, offset := range other {
		later[i] = max(later[i], offset)
	}
	return later
}

// Before gives what a reader must wait for if it enters a partition at an offset.
func Before(switches []Switch, partition int, offset int64) (c Barrier) {
	for _, s := range switches {
		if s.Precedes(partition, offset) {
			c = c.Max(s.For(partition))
		}
	}
	return c
}

// Passed counts the switches that are before a message.
func Passed(switches []Switch, partition int, offset int64) (n int) {
	for _, s := range switches {
		if s.Precedes(partition, offset) {
			n++
		}
	}
	return n
}

func (s *Switch) encode() []byte {
	numbers := []int64{format, int64(s.Count), int64(s.By), s.Deadline, 0, int64(len(s.Counts))}
	if s.Final {
		numbers[4] = 1
	}
	for _, count := range s.Counts {
		numbers = append(numbers, int64(count))
	}
	for i, offset := range s.Barrier {
		numbers = append(numbers, offset, max(s.From[i]-offset, 0))
	}
	var b []byte
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// parseSwitch gives a zero Switch for anything that encode cannot have made.
func parseSwitch(b []byte) Switch {
	const fixed = 6
	var numbers []int64
	for len(b) > 0 {
		n, size := binary.Uvarint(b)
		if size <= 0 || n > math.MaxInt64/2 {
			return Switch{}
		}
		numbers, b = append(numbers, int64(n)), b[size:]
	}
	if len(numbers) < fixed || numbers[0] != format || numbers[1] == 0 || numbers[5] > int64(len(numbers)-fixed) {
		return Switch{}
	}
	s := Switch{Count: int(numbers[1]), By: uint32(numbers[2]), Deadline: numbers[3], Final: numbers[4] == 1}
	for _, count := range numbers[fixed:][:numbers[5]] {
		s.Counts = append(s.Counts, int(count))
	}
	for rest := numbers[fixed+numbers[5]:]; len(rest) > 1; rest = rest[2:] {
		s.Barrier, s.From = append(s.Barrier, rest[0]), append(s.From, rest[0]+rest[1])
	}
	return s
}

const listName = "switches"

// grownName is a note in every partition of a stream that has a History. So a reader of one
// that has none needs no other partition.
var grownName = note.Name("grown", "")

// markGrown tells the readers of the attachment's partition to look for a History.
func markGrown(a *conn.Attachment) error {
	_, err := note.Default(a, grownName, note.Kept)
	return err
}

// HasHistory reports whether the attachment's partition has been marked.
func HasHistory(a *conn.Attachment) (bool, error) {
	_, grown, err := a.QueryOffset(a.Context(), grownName, a.Stream())
	return grown, err
}

// History is a super stream's switches, as far as they have been read. It is safe for
// concurrent use.
type History struct {
	mu       sync.Mutex
	switches []Switch
}

func (h *History) known() []Switch {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.switches)
}

// Read gives all the switches, from the stream's first partition.
func (h *History) Read(ctx context.Context, pool *conn.Pool, first string, role conn.Role) ([]Switch, error) {
	err := pool.AtLeader(ctx, first, role, func(a *conn.Attachment) error {
		switches := h.known()
		items, err := note.Items(a, listName, len(switches))
		for _, item := range items {
			switches = append(switches, parseSwitch(item))
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if err == nil && len(switches) > len(h.switches) {
			h.switches = switches
		}
		return err
	})
	return h.known(), err
}

// Missed gives the switches for a reader that starts a partition at an offset. It gives none
// if the reader will meet every message that carries a barrier, or if the stream has no history.
func (h *History) Missed(ctx context.Context, pool *conn.Pool, first string, role conn.Role, partition string, start int64) ([]Switch, error) {
	var missed bool
	err := pool.AtLeader(ctx, partition, role, func(a *conn.Attachment) error {
		stats, err := a.Stats(a.Context(), partition)
		if err == nil && (stats.First > 0 || start > 0) {
			missed, err = HasHistory(a)
		}
		return err
	})
	if !missed {
		return nil, err
	}
	return h.Read(ctx, pool, first, role)
}

// crowded reports whether half the room is used that there was before a count's first switch.
func (h *History) crowded(count int) bool {
	switches := h.known()
	first := slices.IndexFunc(switches, func(s Switch) bool { return s.Count == count })
	return first >= 0 && len(switches)-first >= (note.MaxItems-first)/2
}

// Add keeps a switch in the stream's first partition.
func (h *History) Add(ctx context.Context, pool *conn.Pool, first string, role conn.Role, s Switch) error {
	return pool.AtLeader(ctx, first, role, func(a *conn.Attachment) error { return note.Append(a, listName, len(h.known()), s.encode()) })
}
