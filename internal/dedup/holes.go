package dedup

import (
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// firstWindow is how many offsets before a lost batch are read first, to find where its
// holes start. Each further window is twice as long.
const firstWindow = 1 << 10

// noteHoles stores a note for each hole that has none. A hole's snapshot is the last chunk
// of its leader's epoch, so only those are looked at, and each only once.
func noteHoles(a *conn.Attachment, first int64, last conn.Tracked) error {
	searched, err := note.Searched(a)
	if err != nil {
		return err
	}
	for searched < last.Epoch {
		end, next, err := endOfEpoch(a, searched, first, last)
		if err == nil {
			err = noteHolesOf(a, first, end)
		}
		if err == nil {
			err = note.PutSearched(a, next.Epoch)
		}
		if err != nil {
			return err
		}
		searched = next.Epoch
	}
	return noteHolesOf(a, first, last) // The present leader may have written nothing.
}

// endOfEpoch finds the first chunk of a later epoch, which last is of, and the chunk before
// it. That is zero if retention has left none.
func endOfEpoch(a *conn.Attachment, epoch uint64, first int64, last conn.Tracked) (end, next conn.Tracked, err error) {
	next = last
	for low, probe := first, first; low < next.First; probe = low + (next.First-low)/2 {
		chunk, err := a.ChunkAt(probe)
		switch {
		case err != nil:
			return end, next, err
		case chunk.Epoch <= epoch:
			end, low = chunk, chunk.End()
		case chunk.First > probe: // Retention has removed all before it.
			return conn.Tracked{}, chunk, nil
		default:
			next = chunk
		}
	}
	return end, next, nil
}

// noteHolesOf notes the holes that a chunk leaves if its leader wrote no other. Each starts
// after the last id that an earlier chunk has for the name, or at 0.
func noteHolesOf(a *conn.Attachment, first int64, chunk conn.Tracked) error {
	ends := map[string]uint64{}
	for _, s := range chunk.Sequences {
		if chunk.Snapshot && s.At == chunk.First {
			ends[s.Name] = s.ID
		}
	}
	for to, window := chunk.First-1, int64(firstWindow); len(ends) > 0; to, window = to-window, 2*window {
		starts, complete := map[string]uint64{}, to-window < first
		if to >= first {
			err := a.Pool().Scan(a.Context(), a.Stream(), max(to-window+1, first), to, func(earlier conn.Tracked) {
				if earlier.First > to { // Retention has removed the window.
					complete = true
					return
				}
				complete = complete || earlier.Snapshot
				for _, s := range earlier.Sequences {
					if _, wanted := ends[s.Name]; wanted {
						starts[s.Name] = s.ID
					}
				}
			})
			if err != nil {
				return err
			}
		}
		for name, end := range ends {
			if start, found := starts[name]; found || complete {
				hole := note.Hole{Publisher: name, End: end}
				if err := hole.KeepStart(a, start); err != nil {
					return err
				}
				delete(ends, name)
			}
		}
	}
	return nil
}
