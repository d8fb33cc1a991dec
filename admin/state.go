package admin

import (
	"time"

	"github.com/warren/warren/consumer"
)

// StreamState is a stream and its groups at one look of a [Monitor].
type StreamState struct {
	Name string
	// Plain is true for a plain stream.
	Plain bool
	// Partitions are in the broker's order, once each.
	Partitions []PartitionState
	// Groups are in the order of their names.
	Groups []GroupState
	// GroupsErr is why Groups may lack some that were to be found.
	GroupsErr error
	// MembersErr is why a group may have members and owners besides those that are given.
	MembersErr error
}

// PartitionState is what one partition holds.
type PartitionState struct {
	Name string
	// First is the oldest offset that retention has left, and Last the newest message's,
	// or -1 if there is no message.
	First, Last int64
	// Rate is how far Last has moved per second since the look before, or nil if that
	// look did not have the partition.
	Rate *float64
	// Err is why the partition could not be asked. Nothing is then known of it, nor of
	// any group's progress in it.
	Err error

	entries int64 // how many offsets from First to Last are known to be the broker's own
}

// Messages is how many messages the partition holds. Beyond 1,000 offsets or 4 MiB it is an
// upper bound, since the broker's own entries take up offsets too.
func (p PartitionState) Messages() int64 { return max(p.Last+1-p.First-p.entries, 0) }

// GroupState is a group on one stream.
type GroupState struct {
	Name string
	// Members counts those that are running, with [MonitorConfig.Owners].
	Members int
	// Partitions has an entry for each of the stream's, in the same order.
	Partitions []Progress
}

// Lag is the sum over the partitions that could be asked.
func (g GroupState) Lag() (total int64) {
	for _, p := range g.Partitions {
		total += p.Lag
	}
	return total
}

// Lost is the sum over the partitions that could be asked.
func (g GroupState) Lost() (total int64) {
	for _, p := range g.Partitions {
		total += p.Lost
	}
	return total
}

// Progress is how far a group has got in one partition. For a group that keeps its offsets
// in a store of its own, it can be 2 s behind.
type Progress struct {
	// Committed is the last offset that the group has handled, if Stored is true.
	// Otherwise it is -1.
	Committed int64
	Stored    bool
	// Lag counts the messages that are there and not committed, which without a stored offset
	// is all of them. Beyond 1,000 messages, 4 MiB or 20,000 offsets it is an upper bound.
	Lag int64
	// Lost counts the offsets that retention has removed before the group committed them.
	Lost int64
	// State is as in [consumer.PartitionLag].
	State *consumer.PartitionState
	// Rate is how far Committed has moved per second, as in [PartitionState].
	Rate *float64
	// Oldest is when the broker stored the first message that is not committed, with
	// [MonitorConfig.Ages]. It is zero if there is none.
	Oldest time.Time
	// Owner is the member that the broker has made active, with [MonitorConfig.Owners], or
	// empty if there is none. It is NAME@HOST/PID for Warren's members, where NAME is
	// [superstream.Config.Name], and the address that they connect from for others.
	Owner string
}
