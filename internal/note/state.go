package note

import "github.com/warren/warren/internal/conn"

// Role is what a partition is to a group whose pipeline has state.
type Role uint8

// The roles.
const (
	// Stateless is any partition of any other group.
	Stateless Role = iota
	// Shard is a partition whose owner has state, in its journal.
	Shard
	// Added is a partition of the same stream that is read by a shard's owner.
	Added
	// Joined is a partition of another source.
	Joined
)

// State is what a partition has noted of a group's state. Only a shard has more than a role.
type State struct {
	Role      Role
	Restoring bool
	Bytes     int64
	Late      int64
}

const roleBits, restoringBit = 2, 1 << 2

// ReadState asks the partition's leader.
func ReadState(a *conn.Attachment, group string) (State, error) {
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), Name("state", group), Name("late", group))
	if err != nil {
		return State{}, err
	}
	v := Narrow(stored[0].Offset)
	return State{Role: Role(v % (1 << roleBits)), Restoring: v&restoringBit != 0, Bytes: int64(v >> (roleBits + 1)), Late: int64(Narrow(stored[1].Offset))}, nil
}

// PutState stores the notes in which s differs from the former.
func PutState(a *conn.Attachment, group string, s, former State) error {
	if s.Late != former.Late {
		a.SendOffset(Name("late", group), a.Stream(), Wide(uint64(s.Late)))
	}
	if former.Late = s.Late; s == former {
		return nil
	}
	v := uint64(s.Bytes)<<(roleBits+1) | uint64(s.Role)
	if s.Restoring {
		v |= restoringBit
	}
	return Put(a, Name("state", group), Wide(v))
}

// Shards reads how many partitions a group's state is divided among, from its stream's first
// partition. It is 0 if the group has none.
func Shards(a *conn.Attachment, group string) (int, error) {
	stored, _, err := a.QueryOffset(a.Context(), Name("shards", group), a.Stream())
	return int(stored &^ Kept), err
}

// KeepShards notes what [Shards] is to give, unless that is noted. It gives the count that stands.
func KeepShards(a *conn.Attachment, group string, count int) (int, error) {
	stored, err := Once(a, Name("shards", group), Kept|int64(count))
	if err == nil && stored == 0 { // The group was deleted.
		return count, Put(a, Name("shards", group), Kept|int64(count))
	}
	return int(stored &^ Kept), err
}
