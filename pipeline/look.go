package pipeline

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

const (
	// lookGap is the least time between a shard's looks, and so about what they add to latency.
	lookGap = 5 * time.Millisecond
	// lastPoll is the most time between checks for messages that a reader has left out or skipped.
	lastPoll = 100 * time.Millisecond
)

// look is what the looker keeps for an input.
type look struct {
	link      *conn.Attachment // on the leader, or nil
	lastChunk int64            // as its statistics had it when end was found
	end       int64
	known     bool
}

// keepLooking looks whenever a message waits for that, when idleness may have made a timer due,
// and now and then for added partitions.
func (s *shard) keepLooking() error {
	var inputs []*input
	defer func() {
		for _, in := range inputs {
			in.looked.drop()
		}
	}()
	refresh := s.from.RefreshInterval
	if refresh <= 0 {
		refresh = 10 * time.Second
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	polls := retry.Backoff{First: lookGap, Max: lastPoll}
	looked, active, passed := time.Time{}, time.Now(), int64(0)
	for {
		select {
		case <-s.merge.wanted:
		case <-timer.C:
		case <-s.intake.Done():
			return nil
		}
		var offered, unvetted bool
		was := passed
		s.merge.update(func() {
			inputs, passed = s.merge.inputs, 0
			for _, in := range inputs {
				passed, offered, unvetted = passed+in.next, offered || in.offered, unvetted || in.offered && in.offer.offset >= in.vetted
			}
		})
		if passed != was {
			active = time.Now()
			polls.Reset()
		}
		began := time.Now()
		idle := !offered && !began.Before(s.idleAt(active, looked))
		if unvetted || idle || began.Sub(looked) >= refresh {
			looked = began
			if err := s.insist(func() error { return s.look(&inputs, idle) }); err != nil {
				return err
			}
		}
		if idle {
			if err := s.fireIdle(began); err != nil {
				return err
			}
		}
		pause := min(time.Until(s.idleAt(active, looked)), time.Until(looked.Add(refresh)))
		if offered {
			pause = lastPoll
		}
		timer.Reset(pause)
		if unvetted {
			retry.Sleep(s.intake, lookGap-time.Since(began))
		} else {
			polls.Wait(s.intake)
		}
	}
}

// look vets the messages that have arrived. A lone input's end matters only to idleness.
func (s *shard) look(inputs *[]*input, idle bool) error {
	arrived := map[*input]int64{}
	s.merge.update(func() {
		for _, in := range s.merge.inputs {
			if in.term != nil {
				arrived[in] = in.term.Received()
			}
		}
	})
	layouts, err := s.surveyor.survey(s.intake)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(layouts, *s.layouts.Load(), func(a, b layout) bool { return len(a.names) == len(b.names) && len(a.counts) == len(b.counts) }) {
		if err := s.chore(s.intake, func() error { return s.widen(layouts, nil) }); err != nil {
			return err
		}
		s.merge.update(func() { *inputs = s.merge.inputs })
	}
	s.layouts.Store(&layouts)
	ends := map[*input]int64{}
	for _, in := range *inputs {
		if ends[in] = math.MaxInt64; len(*inputs) > 1 || idle {
			if ends[in], err = s.endOf(in, arrived[in]); err != nil {
				in.looked.drop()
				return fmt.Errorf("source partition %q: %w", in.name, err)
			}
		}
	}
	s.merge.update(func() {
		for in, end := range ends {
			in.vetted, in.end = arrived[in], end
		}
	})
	return nil
}

// endOf asks an input's leader for the offset after its last message.
func (s *shard) endOf(in *input, arrived int64) (end int64, err error) {
	l := &in.looked
	if l.link == nil || l.link.Context().Err() != nil {
		l.drop()
		recovery := conn.Recovery{Pool: access.Pool(s.cluster), Stream: in.name, Role: conn.Tracking, OnLeader: true}
		if l.link, err = recovery.Attach(s.intake, (*conn.Attachment).Serving); err != nil {
			return 0, err
		}
	}
	ctx, cancel := l.link.Bind(s.intake)
	defer cancel()
	stats, err := l.link.Stats(ctx, in.name)
	switch {
	case err != nil:
	case arrived > stats.Last:
		return arrived, nil
	case !l.known || l.lastChunk != stats.Last:
		var newest wire.Chunk
		newest, err = progress.Newest(ctx, l.link, stats)
		l.lastChunk, l.end, l.known = stats.Last, newest.End(), err == nil
	}
	if err != nil { // The next attachment tells a passing refusal from a final one.
		return 0, errs.Errorf(superstream.ErrUnavailable, "%v", err)
	}
	return l.end, nil
}

func (l *look) drop() {
	if l.link != nil {
		l.link.Release()
	}
	*l = look{}
}
