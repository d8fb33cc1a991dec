package note

import "github.com/warren/warren/internal/conn"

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
