package pipeline

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
)

// frozenAfter is less than a member waits before it takes a partition from a silent owner.
// After such a gap, a successor may have moved on to partitions that were added meanwhile.
const frozenAfter = time.Second

// sender takes one term's outputs to their destinations, one input after another.
type sender struct {
	*run
	partition string
	log       string    // the stream whose offsets number the outputs
	spread    uint      // how far they are shifted for that
	outlets   []*outlet // one for each target
	unnoted   bool      // the last owner sent its outputs without noting their epochs

	// These belong to the goroutine that sends, which is the handler's or the journal's.
	salt     int64
	began    int64      // the first input's offset
	input    note.Input // the one whose outputs are being sent
	lastSeen time.Time  // when its time last changed

	closing sync.Once
}

func newSender(r *run, partition string) *sender {
	s := &sender{run: r, partition: partition, log: partition}
	if r.plan != nil {
		s.log, s.spread = s.journalOf().Name(), recordBits
	}
	for _, t := range r.targets {
		s.outlets = append(s.outlets, newOutlet(t, s))
	}
	return s
}

func (s *sender) journalOf() journal.Of {
	return journal.Of{Stream: s.from.Stream, Partition: s.partition, Group: s.from.Group, Stateful: s.plan != nil}
}

// begin comes before an input's outputs. Moved says that keys may have come to the partition
// since the last, whose earlier outputs another sender has stored.
func (s *sender) begin(salt int64, in note.Input, moved bool) {
	if in.Offset <<= s.spread; s.salt == 0 {
		s.salt, s.began = salt, in.Offset
	}
	for _, o := range s.outlets {
		o.next = firstSequence(in.Offset)
	}
	sameChunk := in.Millis == s.input.Millis
	if s.input = in; sameChunk && !moved {
		return
	}
	if moved || time.Since(s.lastSeen) > frozenAfter {
		for _, o := range s.outlets {
			o.stale, o.needsBarrier = true, o.needsBarrier || moved
		}
	}
	s.lastSeen = time.Now()
}

func firstSequence(offset int64) uint64 { return uint64(offset+1) << indexBits }

// flush waits until all that was sent is stored.
func (s *sender) flush(ctx context.Context) error {
	for _, o := range s.outlets {
		if p := o.producer.Load(); p != nil {
			if err := p.Flush(ctx); err != nil {
				return fmt.Errorf("destination %q: %w", o.Name, err)
			}
		}
	}
	return nil
}

// hasGivenUp reports whether outputs have failed, which only a new term can send again.
func (s *sender) hasGivenUp() bool { return slices.ContainsFunc(s.outlets, (*outlet).failed) }

func (s *sender) trouble() error {
	for _, o := range s.outlets {
		if p := o.producer.Load(); p != nil {
			for _, status := range p.Status() {
				if status.Err != nil {
					return fmt.Errorf("destination partition %q: %w", status.Partition, status.Err)
				}
			}
		}
	}
	return nil
}

func (s *sender) close(ctx context.Context) {
	s.closing.Do(func() {
		for _, o := range s.outlets {
			o.close(ctx)
		}
	})
}
