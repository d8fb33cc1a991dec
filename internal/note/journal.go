package note

import (
	"strconv"

	"github.com/warren/warren/internal/conn"
)

// Journal is what a pipeline's source partition has noted of a group's journal. Each field is 0
// if there is no such note. A new salt has none of the others.
type Journal struct {
	Salt int64
	// Identity is that of the journal's stream, and End an offset that it has reached.
	Identity, End int64
}

func journalNames(salt int64) (identity, end string) {
	of := strconv.FormatInt(salt, 10)
	return Name("journal", of), Name("journalled", of)
}

// ReadJournal asks the source partition's leader.
func ReadJournal(a *conn.Attachment, group string) (j Journal, err error) {
	salt, found, err := a.QueryOffset(a.Context(), Salt(group), a.Stream())
	if err != nil || !found {
		return j, err
	}
	identity, end := journalNames(salt)
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), identity, end)
	if err != nil {
		return j, err
	}
	return Journal{Salt: salt, Identity: stored[0].Offset, End: int64(Narrow(stored[1].Offset))}, a.AwaitCommit(a.Context())
}

// KeepJournal notes the identity of a salt's journal, unless it has one. It gives the one that stands.
func KeepJournal(a *conn.Attachment, salt, identity int64) (int64, error) {
	name, _ := journalNames(salt)
	return Default(a, name, identity)
}

// PutJournalEnd notes an offset that a salt's journal has reached. Any is true, so it may land late.
func PutJournalEnd(a *conn.Attachment, salt, end int64) error {
	_, name := journalNames(salt)
	return a.StoreOffset(a.Context(), name, a.Stream(), Wide(uint64(end)))
}
