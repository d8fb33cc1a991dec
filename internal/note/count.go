package note

import (
	"fmt"

	"github.com/warren/warren/internal/conn"
)

// countName is where a super stream's first partition has the count that it began with.
const countName = "warren-count"

// FirstCount reads how many partitions a super stream had before it grew, from its first
// partition. It is 0 if nobody has noted that.
func FirstCount(a *conn.Attachment) (int, error) {
	stored, found, err := a.QueryOffset(a.Context(), countName, a.Stream())
	if !found {
		return 0, err
	}
	return int(max(stored-Kept, 1)), err
}

// KeepFirstCount notes a count unless one is noted, and gives the one that stands.
func KeepFirstCount(a *conn.Attachment, count int) (int, error) {
	stored, err := Once(a, countName, Kept+int64(count))
	return int(max(stored-Kept, 1)), err
}

func hadName(count int) string { return Name("had", fmt.Sprint(count)) }

// KeepHad notes in a super stream's first partition that it has had a count of partitions.
func KeepHad(a *conn.Attachment, count int) error { return Put(a, hadName(count), Kept) }

// Had lists the counts below a limit that [KeepHad] has noted.
func Had(a *conn.Attachment, limit int) (counts []int, err error) {
	names := make([]string, limit)
	for count := range names {
		names[count] = hadName(count)
	}
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), names...)
	for count, s := range stored {
		if s.Found {
			counts = append(counts, count)
		}
	}
	return counts, err
}
