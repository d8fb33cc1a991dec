package growth

import (
	"context"
	"math"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Generation lasts up to the next generation of its name. The broker knows a sequence only in the partition
// that it went to, so a replay must route it as the first run did. A generation is stored before any
// message goes by it.
type Generation = note.Generation

// Usage is how far a name has got in one partition.
type Usage struct {
	// Reported is the highest sequence that the broker was found to have, and Sent the highest
	// that the producer has given a message.
	Reported, Sent uint64
}

// Routing is how the sequences of one generation are routed.
type Routing struct {
	// Count is how many partitions they go over, and Until the highest of them.
	Count int
	Until uint64
	// NeedsBarrier says that they must carry a barrier, and After what it is to follow.
	NeedsBarrier bool
	After        Follows
}

// Enter finds a sequence's generation among those of a stream with so many partitions.
func (w *Writer) Enter(generations []Generation, sequence uint64, partitions int) Routing {
	var current Generation
	r := Routing{Until: math.MaxUint64}
	for _, e := range generations {
		w.Routed(e.Count)
		if e.After < sequence {
			current = e
		} else {
			r.Until = min(r.Until, e.After)
		}
	}
	switch r.Count = current.Count; {
	case !w.First.Grown(partitions) || r.Count <= int(w.First) && !w.HasPeers:
	case current.After == 0 && !w.HasPeers: // Peers route a backlog by the old count, however long after the growth.
		r.NeedsBarrier, r.After = true, firstGeneration
	default: // A predecessor may have died in the middle of its switch, however long after the growth.
		r.NeedsBarrier, r.After = true, earlierGenerations
	}
	return r
}

// SettleGenerations reads the name's generations from the first partition, which the
// attachment is on, and stores one for the count of partitions that there is now. The first
// starts at the first sequence. It gives none if the next has more partitions. It asks for the
// usage when it must end a generation.
func (w *Writer) SettleGenerations(a *conn.Attachment, count int, usage func() []Usage) (generations []Generation, err error) {
	first, err := note.KeepFirstCount(a, count)
	if w.First = FirstCount(first); err != nil {
		return nil, err
	}
	if generations, err = note.Generations(a, w.Name, count); err != nil {
		return nil, err
	}
	// A pipeline's names store their first generation too, since their horizon does not show that
	// they have sent nothing yet.
	if len(generations) == 0 && w.HasPeers {
		generation, err := note.KeepGeneration(a, w.Name, Generation{Count: count})
		if err != nil {
			return nil, err
		}
		if generation.After > 0 { // Another owner has stored an earlier one meanwhile.
			return w.SettleGenerations(a, count, usage)
		}
		generations = []Generation{generation}
	}
	if len(generations) == 0 || generations[0].After > 0 {
		generations = slices.Insert(generations, 0, Generation{Count: min(first, count)})
	}
	for last := generations[len(generations)-1]; last.Count < count; last = generations[len(generations)-1] {
		// Owners who have seen different counts agree on the next, and then on where it begins.
		next, err := note.KeepNextCount(a, w.Name, last, count)
		if err != nil || next > uint64(count) {
			return nil, err
		}
		end, err := w.endOf(a.Context(), last, usage)
		if err != nil {
			return nil, err
		}
		generation, err := note.KeepGeneration(a, w.Name, Generation{Count: int(next), After: end})
		if err != nil {
			return nil, err
		}
		generations = append(generations, generation)
	}
	return generations, a.AwaitCommit(a.Context())
}

// endOf gives the highest sequence that may have been sent in a generation.
func (w *Writer) endOf(ctx context.Context, e Generation, usage func() []Usage) (end uint64, err error) {
	if w.Horizon != nil {
		end, err = w.Horizon(ctx)
	}
	for partition, u := range usage() {
		if u.Reported > 0 && partition >= e.Count {
			return e.After, err // A producer that stores no generations has used the added partitions already.
		}
		end = max(end, u.Reported, u.Sent)
	}
	return max(end, e.After), err
}
