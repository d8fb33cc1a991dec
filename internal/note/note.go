// Package note keeps Warren's own numbers in a partition, as stored offsets. They
// need only read permission, and no client sees them as messages.
// docs/architecture.md lists them.
package note

import (
	"fmt"
	"hash/fnv"
	"math"
	"regexp"

	"github.com/warren/warren/internal/conn"
)

// Kept is added to a small number, since the broker deletes the stored offsets that
// retention has passed.
const Kept = 1 << 62

// Wide makes a note that is kept from a number of up to 63 bits, by setting the 64th.
func Wide(number uint64) int64 { return int64(number) | math.MinInt64 }

// Narrow undoes [Wide].
func Narrow(stored int64) uint64 { return uint64(stored & math.MaxInt64) }

// MemberProperty is the subscription property in which a group's member says which
// process it is. The broker ignores it, and its management API shows it.
const MemberProperty = "warren-member"

// RosterProperty is the one in which it names its roster, at the locks of its partitions
// and of its session.
const RosterProperty = "warren-roster"

// Name is the name of a note about a group or a producer. A hash keeps it within the
// broker's limit.
func Name(kind, of string) string { return fmt.Sprintf("warren-%s-%016x", kind, Hash(of)) }

// Hash is the hash in stored names.
func Hash(of string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(of))
	return h.Sum64()
}

var names = regexp.MustCompile(`^(` + countName + `|` + identityName + `|warren-[a-z]+-[0-9a-f]{16}(-[0-9]+)?)$`)

// Is reports whether a name is a note's, and not a group's.
func Is(name string) bool { return names.MatchString(name) }

// Put stores a note, and returns once it would outlive the leader, which a is on.
func Put(a *conn.Attachment, name string, value int64) error {
	if err := a.StoreOffset(a.Context(), name, a.Stream(), value); err != nil {
		return err
	}
	return a.AwaitCommit(a.Context())
}

// Default is Put unless the note exists, and gives the value that it found or stored. A
// caller that stalls between the two can write over another, so all must have the same
// value. [Once] is for those that may not.
func Default(a *conn.Attachment, name string, value int64) (int64, error) {
	stored, found, err := a.QueryOffset(a.Context(), name, a.Stream())
	if err != nil {
		return 0, err
	}
	if !found {
		return value, Put(a, name, value)
	}
	if err := a.AwaitCommit(a.Context()); err != nil { // Whoever stored it may have died before that.
		return 0, err
	}
	return stored, nil
}
