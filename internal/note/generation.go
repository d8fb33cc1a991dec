package note

import (
	"fmt"

	"github.com/warren/warren/internal/conn"
)

// Generation says that a producer's sequences above After are routed over Count partitions. A super
// stream's first partition has the generations of each name.
type Generation struct {
	Count int
	After uint64
}

func generationName(producer string, count int) string {
	return fmt.Sprintf("%s-%d", Name("era", producer), count)
}

// Generations reads a producer's generations of up to so many partitions, in the order of their counts.
func Generations(a *conn.Attachment, producer string, partitions int) (generations []Generation, err error) {
	names := make([]string, partitions)
	for i := range names {
		names[i] = generationName(producer, i+1)
	}
	stored, err := a.QueryOffsets(a.Context(), a.Stream(), names...)
	if err != nil {
		return nil, err
	}
	for i, s := range stored {
		if s.Found {
			generations = append(generations, Generation{i + 1, Narrow(s.Offset)})
		}
	}
	return generations, nil
}

// KeepGeneration notes a generation unless the producer has one of that count, and gives the one that stands.
func KeepGeneration(a *conn.Attachment, producer string, e Generation) (Generation, error) {
	after, err := Once(a, generationName(producer, e.Count), Wide(e.After))
	return Generation{e.Count, Narrow(after)}, err
}

// KeepNextCount notes the count of the generation that follows one unless that is noted, and gives
// the count that stands.
func KeepNextCount(a *conn.Attachment, producer string, e Generation, count int) (uint64, error) {
	next, err := Once(a, Name("next", generationName(producer, e.Count)), Wide(uint64(count)))
	return Narrow(next), err
}
