package consumer

import (
	"context"
	"errors"

	"github.com/warren/warren/consumer/internal/group"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

// inGroup is a partition as a [group.Partition].
type inGroup struct{ p *partition }

func (g inGroup) Name() string       { return g.p.name }
func (g inGroup) Post(e group.Event) { g.p.post(fromGroup{e}) }

func (g inGroup) Seat() *group.Seat {
	if g.p.report().phase == locating {
		return nil
	}
	return g.p.seat
}

func (g inGroup) Owned() (mark wire.Chunk, owned bool) {
	if t := g.p.owned(); t != nil {
		return t.feed.Mark(), true
	}
	return mark, false
}

// groupPartitions lists the partitions for the sharer.
func (c *Consumer) groupPartitions() (all []group.Partition) {
	for _, p := range c.currentPartitions() {
		all = append(all, inGroup{p})
	}
	return all
}

// newSeat gives a partition, which is one of count, its member and its tracker.
func (r *run) newSeat(life context.Context, p *partition, count int) *group.Seat {
	cfg := group.SeatConfig{Config: r.group, Partitions: count, Index: p.index, Late: p.late, Fail: func(err error) {
		if r.ctx.Err() == nil || !errs.Retryable(err) {
			r.fail(err)
		}
	}}
	if r.cfg.Store != nil {
		cfg.Load = func(ctx context.Context) (int64, bool, error) { return look(ctx, r.cfg, p.name) }
	}
	m := group.NewSeat(life, cfg, inGroup{p})
	p.seat, p.tracker = m, tracker{m.Tracker(), r.cfg.Store}
	return m
}

// takeFromGroup is the loop's part in an event of its member or of the sharer.
func (l *loop) takeFromGroup(e group.Event) {
	switch e := e.(type) {
	case group.LockTrouble:
		l.trouble[lockPart] = e.Err
	case group.TrackerTrouble:
		l.trouble[trackerPart] = e.Err
	case group.ForSeat:
		l.follow(sac.Event(e))
	case group.Observed:
		l.takeObservation(e.Observation, e.Look)
	case group.LookFailed:
		l.log.Warn("waiting for the offset store", "partition", l.p.name, "group", l.cfg.Group, "error", e.Err)
		l.trouble[storePart] = e.Err
		l.follow(sac.Event{Kind: sac.Failed, Pause: l.looks.Next()})
	case group.Attached:
		l.trouble[lockPart] = nil
		if moved := l.seat.Attached(e); moved {
			l.follow(sac.Event{Kind: sac.LeaderMoved})
		}
		l.follow(sac.Event{Kind: sac.Tick})
	case group.Detached:
		l.seat.Detached(e)
		l.trouble[lockPart] = e.Err
		l.follow(sac.Event{Kind: sac.Disconnected})
	case group.JoinEnded:
		if joined, err := l.seat.JoinEnded(e); err != nil {
			l.fail(err)
		} else if joined {
			l.trouble[ownerPart] = nil
			l.follow(sac.Event{Kind: sac.Joined})
		}
	case group.LeaveEnded:
		l.seat.LeaveEnded(e)
	}
}

func (l *loop) takeObservation(observation sac.Observation, look bool) {
	if !observation.Stored {
		observation.Offset = l.bounds.start - 1
	}
	if l.term == nil && l.ctx.Err() == nil { // The group goes on, with this member or another.
		l.unsaved = nil
	}
	if look && l.term == nil {
		l.trouble[storePart] = nil
		l.looks.Reset()
	}
	l.follow(sac.Event{Kind: sac.Returned, Observation: observation})
	if look && l.phase == standby && l.seat.InLine() && observation.Offset >= l.bounds.end { // Other members have reached the run's end.
		l.p.complete = true
		l.quit()
	}
}

func errCutOff(partition string, cause error) error {
	if cause == nil {
		cause = errors.New("another member has taken it, or the broker is silent")
	}
	return errs.Errorf(ErrOwnershipLost, "partition %q was lost: %v", partition, cause)
}
