package growth

import (
	"context"
	"math"
	"slices"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// Era lasts up to the next era of its name. The broker knows a sequence only in the partition
// that it went to, so a replay must route it as the first run did. An era is stored before any
// message goes by it.
type Era = note.Era

// Usage is how far a name has got in one partition.
type Usage struct {
	// Claimed is the highest sequence that the broker was found to have, and Sent the highest
	// that the producer has given a message.
	Claimed, Sent uint64
}

// Routing is how the sequences of one era are routed.
type Routing struct {
	// Count is how many partitions they go over, and Until the highest of them.
	Count int
	Until uint64
	// NeedsCut says that they must carry a cut, and After what it is to follow.
	NeedsCut bool
	After    Follows
}

// Enter finds a sequence's era among those of a stream with so many partitions.
func (w *Writer) Enter(eras []Era, sequence uint64, partitions int) Routing {
	var current Era
	r := Routing{Until: math.MaxUint64}
	for _, e := range eras {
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
		r.NeedsCut, r.After = true, firstEra
	default: // A predecessor may have died in the middle of its switch, however long after the growth.
		r.NeedsCut, r.After = true, earlierEras
	}
	return r
}

// SettleEras reads the name's eras from the first partition, which the lease is on, and stores
// one for the count of partitions that there is now. The first starts at the first sequence.
// It gives none if the next has more partitions. It asks for the usage when it must end an era.
func (w *Writer) SettleEras(l *conn.Lease, count int, usage func() []Usage) (eras []Era, err error) {
	first, err := note.KeepFirstCount(l, count)
	if w.First = FirstCount(first); err != nil {
		return nil, err
	}
	if eras, err = note.Eras(l, w.Name, count); err != nil {
		return nil, err
	}
	// A pipeline's names store their first era too, since their horizon does not show that
	// they have sent nothing yet.
	if len(eras) == 0 && w.HasPeers {
		era, err := note.KeepEra(l, w.Name, Era{Count: count})
		if err != nil {
			return nil, err
		}
		if era.After > 0 { // Another owner has stored an earlier one meanwhile.
			return w.SettleEras(l, count, usage)
		}
		eras = []Era{era}
	}
	if len(eras) == 0 || eras[0].After > 0 {
		eras = slices.Insert(eras, 0, Era{Count: min(first, count)})
	}
	for last := eras[len(eras)-1]; last.Count < count; last = eras[len(eras)-1] {
		// Owners who have seen different counts agree on the next, and then on where it begins.
		next, err := note.KeepNextCount(l, w.Name, last, count)
		if err != nil || next > uint64(count) {
			return nil, err
		}
		end, err := w.endOf(l.Context(), last, usage)
		if err != nil {
			return nil, err
		}
		era, err := note.KeepEra(l, w.Name, Era{Count: int(next), After: end})
		if err != nil {
			return nil, err
		}
		eras = append(eras, era)
	}
	return eras, l.AwaitCommit(l.Context())
}

// endOf gives the highest sequence that may have been sent in an era.
func (w *Writer) endOf(ctx context.Context, e Era, usage func() []Usage) (end uint64, err error) {
	if w.Horizon != nil {
		end, err = w.Horizon(ctx)
	}
	for partition, u := range usage() {
		if u.Claimed > 0 && partition >= e.Count {
			return e.After, err // A producer that stores no eras has used the added partitions already.
		}
		end = max(end, u.Claimed, u.Sent)
	}
	return max(end, e.After), err
}
