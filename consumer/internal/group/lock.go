package group

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
	"github.com/warren/warren/superstream"
)

// Update is the broker's word to a membership.
type Update struct {
	sub         *conn.Subscription
	number      int
	correlation uint32
	active      bool
}

// Connect starts to keep another, for the lock.
func (s *Seat) Connect() {
	s.keep(conn.Locking, func(err error) { s.p.Post(LockTrouble{err}) }, func(*conn.Attachment) error { return nil }, func(a *conn.Attachment) error {
		s.p.Post(Attached{a})
		err := a.Wait(s.life)
		s.p.Post(Detached{a, err})
		return err
	}, func() {})
}

// Attached takes the lock's new attachment, and reports whether the leader has moved.
func (s *Seat) Attached(e Attached) (moved bool) {
	moved = s.home != "" && s.home != e.attachment.Home()
	s.attachment, s.home = e.attachment, e.attachment.Home()
	if moved { // Members may have gone with the node, and no word of it.
		signal(s.cfg.Signs.fault)
	}
	return moved
}

// Detached leaves the lock without an attachment.
func (s *Seat) Detached(e Detached) { s.attachment, s.former = nil, e.attachment.Conn }

// JoinEnded reports whether the latest membership has begun. An error ends the run.
func (s *Seat) JoinEnded(e JoinEnded) (joined bool, err error) {
	switch {
	case e.number != s.number || s.leave == nil:
	case e.err == nil:
		s.joinedAt, s.refusals, s.mixed = time.Now(), errs.Refusals{Worked: true}, errs.Refusals{Worked: true}
		return true, nil
	case s.final(e.err):
		return false, e.err
	default:
		e.attachment.Fail(e.err)
	}
	return false, nil
}

// LeaveEnded notes that a membership is gone.
func (s *Seat) LeaveEnded(e LeaveEnded) {
	if e.number == s.number {
		s.left = nil
	}
}

// final reports whether a join's failure ends the run.
func (s *Seat) final(err error) bool {
	if conn.HasCode(err, wire.PreconditionFailed) {
		return s.mixed.Final(err, false)
	}
	return s.refusals.Final(err, errs.Retryable(err))
}

// Updated turns an update into the seat's event. One for a membership that has
// ended was answered when its subscription closed.
func (s *Seat) Updated(u Update) sac.Event {
	if u.number != s.number || s.leave == nil {
		return sac.Event{Kind: sac.Tick}
	}
	if !slices.Contains(s.subs, u.sub) {
		s.subs = append(s.subs, u.sub)
	}
	s.active = u.active
	return sac.Event{Kind: sac.Updated, Correlation: u.correlation, Active: u.active}
}

// join starts a membership, which lasts until leave is called.
func (s *Seat) join() {
	ctx, leave := context.WithCancel(s.life)
	before, left := s.left, make(chan struct{})
	presses, shakes := make(chan struct{}, 1), make(chan struct{}, 1)
	s.number, s.leave, s.left, s.presses, s.shakes = s.number+1, leave, left, presses, shakes
	cfg, p, attachment, number, news := s.cfg, s.p, s.attachment, s.number, s.news
	properties := conn.LockProperties(cfg.Group)
	properties[note.MemberProperty] = memberName(cfg.Pool)
	if !cfg.StopAtEnd {
		properties[note.RosterProperty] = cfg.roster().Roll()
	}
	if p.Name() != cfg.Stream {
		properties["super-stream"] = cfg.Stream
	}
	places := &places{attachment: attachment, properties: properties}
	s.places = places
	update := func(sub *conn.Subscription, correlation uint32, active bool) {
		select {
		case news <- Update{sub, number, correlation, active}:
		default:
			attachment.Fail(errs.Errorf(superstream.ErrUnavailable, "over %d group updates are waiting", maxUpdates))
		}
	}
	s.helpers.Go(func() {
		defer p.Post(LeaveEnded{number})
		defer close(left)
		if before != nil {
			<-before
		}
		sub, err := places.take(ctx, update)
		if conn.HasCode(err, wire.PreconditionFailed) {
			err = errs.Invalid("%w: group %q has members that read this partition as a plain stream and as part of a super stream: use one way, or another name", err, cfg.Group)
		}
		p.Post(JoinEnded{attachment, number, err})
		if err != nil {
			return
		}
		subs := []*conn.Subscription{sub}
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-presses:
				if sub, err := places.take(ctx, update); err == nil { // The first serves without it.
					subs = append(subs, sub)
				}
			case <-shakes: // With as many more places as the partition's index, the line is too long to wrap round.
				subs = append(subs, places.shake(ctx, min(cfg.Index, sac.MaxPlaces))...)
				p.Post(ForSeat{Kind: sac.Shaken})
			}
		}
		places.leave(context.WithoutCancel(ctx), subs)
	})
}

// InLine reports whether the member has been at the lock for long enough to be chosen, if it would be.
func (s *Seat) InLine() bool { return !s.joinedAt.IsZero() && time.Since(s.joinedAt) > endPoll }

// AwaitLeave waits until the broker has heard that the member has left.
func (s *Seat) AwaitLeave() {
	if s != nil && s.left != nil {
		<-s.left
	}
}
