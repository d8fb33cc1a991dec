package note

import (
	"fmt"

	"github.com/warren/warren/internal/conn"
)

// No request deletes a stored offset, but retention removes one that it has passed. So a note is
// deleted by storing a low number in it, which whoever reads the note must take for none.

// Deleted is the name of the note that marks a group as deleted, for as long as it equals the
// group's [Bookmark].
func Deleted(group string) string { return Name("deleted", group) }

// expire stores a value in those of the notes that exist, and counts them.
func expire(a *conn.Attachment, value int64, names ...string) (count int, err error) {
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), names...)
	if err != nil {
		return 0, err
	}
	for i, name := range names {
		if !stored[i].Found {
			continue
		}
		count++
		if err := a.StoreOffset(a.Context(), name, a.Stream(), value); err != nil {
			return 0, err
		}
	}
	return count, nil
}

// expireRounds expires what the callers of [Once] have left in agreeing on a note.
func expireRounds(a *conn.Attachment, name string) error {
	for round := 0; ; round++ {
		of := fmt.Sprint(round, " ", name)
		door := Name("door", of)
		if count, err := expire(a, 0, Name("sign", door), door, Name("offer", of), Name("over", of)); err != nil || count == 0 {
			return err
		}
	}
}

// ExpireGroup leaves a group's notes to retention, but for its bookmark. The notes that are written
// once get the partition's end, as the bookmark does. So they outlast their rounds, and the salt
// stays until every input that was sent under an earlier one is gone.
func ExpireGroup(a *conn.Attachment, group string, end int64) error {
	salt, salted, err := a.QueryOffset(a.Context(), Salt(group), a.Stream())
	if err == nil && salted {
		err = expireJournal(a, salt)
	}
	if err != nil {
		return err
	}
	once := []string{Start(group), Salt(group), Placed(group), Copy(group)}
	for _, name := range append(once, group) {
		if err := expireRounds(a, name); err != nil {
			return err
		}
	}
	if err := expireState(a, group); err != nil {
		return err
	}
	if _, err := expire(a, end, once...); err != nil {
		return err
	}
	if _, err := expire(a, 0, Heartbeat(group), Claim(group), began(group), Redrive(group)); err != nil {
		return err
	}
	return a.AwaitCommit(a.Context())
}

func expireJournal(a *conn.Attachment, salt int64) error {
	identity, end := journalNames(salt)
	_, err := expire(a, 0, identity, end)
	return err
}

func expireState(a *conn.Attachment, group string) error {
	shards := Name("shards", group)
	if err := expireRounds(a, shards); err != nil {
		return err
	}
	_, err := expire(a, 0, shards, Name("state", group), Name("late", group))
	return err
}
