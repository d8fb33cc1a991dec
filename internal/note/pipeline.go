package note

import (
	"context"
	"math/rand/v2"

	"github.com/warren/warren/internal/conn"
)

// Salt is the name of the number that a group's pipeline names its producers after.
func Salt(group string) string { return Name("epoch", group) }

// KeepSalt notes a group's [Salt], from the top 62 bits of a hash, unless it has one. It
// gives the one that stands.
func KeepSalt(a *conn.Attachment, group string, hash uint64) (int64, error) {
	return Once(a, Salt(group), Kept|int64(hash>>2))
}

// RenewSalt gives a group a new [Salt], if it has one.
func RenewSalt(ctx context.Context, a *conn.Attachment, group string) error {
	former, found, err := a.QueryOffset(ctx, Salt(group), a.Stream())
	if err != nil || !found {
		return err
	}
	if err := Put(a, Salt(group), Kept|rand.Int64N(Kept)); err != nil {
		return err
	}
	return expireJournal(a, former)
}

// Input is a message's place in a pipeline's source.
type Input struct {
	Offset int64
	Epoch  uint64 // of the leader that stored it
	Millis int64
}

// Numbering is what a destination's first partition has noted for one of a pipeline's producers.
type Numbering struct {
	// First is the first input with an output, of the latest epoch that has one. Its offset is
	// negative if that was not stored.
	First Input
	Begun bool
	// Shift is added to the offsets of that epoch.
	Shift uint64
	// DealtTo is the highest sequence from before the name had these notes. Those outputs were
	// hashed, or dealt out if they had no key, and a replay must do the same.
	DealtTo uint64
}

const millisBits, checkBits = 42, 16

func numberingNames(producer string) []string {
	return []string{Name("dealt", producer), Name("shift", producer), Name("input", producer), Name("leader", producer)}
}

// values are in the order of the names, which is the order in which they are stored.
func (n *Numbering) values() []uint64 {
	leader := n.First.Epoch<<millisBits | uint64(n.First.Millis)
	return []uint64{n.DealtTo, n.Shift, uint64(n.First.Offset)<<checkBits | leader%(1<<checkBits), leader}
}

// ReadNumbering returns once what it has read would outlive the leader.
func ReadNumbering(a *conn.Attachment, producer string) (Numbering, error) {
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), numberingNames(producer)...)
	if err != nil {
		return Numbering{}, err
	}
	offset, leader := Narrow(stored[2].Offset), Narrow(stored[3].Offset)
	n := Numbering{
		DealtTo: Narrow(stored[0].Offset), Shift: Narrow(stored[1].Offset), Begun: stored[3].Found,
		First: Input{int64(offset >> checkBits), leader >> millisBits, int64(leader % (1 << millisBits))},
	}
	if (offset-leader)%(1<<checkBits) != 0 {
		n.First.Offset = -1
	}
	return n, a.AwaitCommit(a.Context())
}

// PutNumbering stores the notes in which n differs from the former numbering.
func PutNumbering(a *conn.Attachment, producer string, n, former Numbering) error {
	names, was := numberingNames(producer), former.values()
	for i, value := range n.values() {
		if value == was[i] {
			continue
		}
		if _, _, err := a.PutOffset(a.Context(), names[i], a.Stream(), Wide(value)); err != nil {
			return err
		}
	}
	return a.AwaitCommit(a.Context())
}
