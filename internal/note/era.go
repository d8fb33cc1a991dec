package note

import (
	"fmt"

	"github.com/warren/warren/internal/conn"
)

// Era says that a producer's sequences above After are routed over Count partitions. A super
// stream's first partition has the eras of each name.
type Era struct {
	Count int
	After uint64
}

func eraName(producer string, count int) string {
	return fmt.Sprintf("%s-%d", Name("era", producer), count)
}

// Eras reads a producer's eras of up to so many partitions, in the order of their counts.
func Eras(l *conn.Lease, producer string, partitions int) (eras []Era, err error) {
	names := make([]string, partitions)
	for i := range names {
		names[i] = eraName(producer, i+1)
	}
	stored, err := l.QueryOffsets(l.Context(), l.Stream(), names...)
	if err != nil {
		return nil, err
	}
	for i, s := range stored {
		if s.Found {
			eras = append(eras, Era{i + 1, Narrow(s.Offset)})
		}
	}
	return eras, nil
}

// KeepEra notes an era unless the producer has one of that count, and gives the one that stands.
func KeepEra(l *conn.Lease, producer string, e Era) (Era, error) {
	after, err := Once(l, eraName(producer, e.Count), Wide(e.After))
	return Era{e.Count, Narrow(after)}, err
}

// KeepNextCount notes the count of the era that follows one unless that is noted, and gives
// the count that stands.
func KeepNextCount(l *conn.Lease, producer string, e Era, count int) (uint64, error) {
	next, err := Once(l, Name("next", eraName(producer, e.Count)), Wide(uint64(count)))
	return Narrow(next), err
}
