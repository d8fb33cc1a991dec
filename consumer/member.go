package consumer

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
	"github.com/warren/warren/superstream"
)

const (
	// maxUpdates bounds the updates that wait for the loop, which takes them at once.
	maxUpdates = 256
	// lookSpacing is how far apart a consumer's looks are, over all its partitions,
	// while nothing seems wrong.
	lookSpacing = 400 * time.Millisecond
	// endPoll is how often a standby looks whether the owner has reached the end.
	endPoll = 200 * time.Millisecond
)

var errNoOwner = errors.New("the partition seems to have no owner, so the consumer is joining its group again")

func errCutOff(partition string, cause error) error {
	if cause == nil {
		cause = errors.New("another member has taken it, or the broker is silent")
	}
	return errs.Errorf(ErrOwnershipLost, "partition %q was lost: %v", partition, cause)
}

// standing is where a partition is with the broker's lock.
type standing uint8

const (
	unreached      standing = iota // it has no connection to the leader
	waitingForTurn                 // it joins when the roster calls it
	changing                       // it is joining or leaving
	joined
	departed
)

// memberEvent is news of the connection that holds the lock, or of a membership.
type memberEvent struct {
	kind   memberEventKind
	lease  *conn.Lease
	number int // of the membership
	err    error
}

type memberEventKind uint8

const (
	leaseBegan memberEventKind = iota
	leaseEnded
	joinEnded
	leaveEnded
)

func (memberEvent) isEvent() {}

// update is the broker's word to a membership.
type update struct {
	sub         *conn.Subscription
	number      int
	correlation uint32
	active      bool
}

// member does a seat's I/O. The loop alone calls its methods, but for begin and runErrand.
//
// Its subscription never has credit, and serves only as the lock on the partition.
// Each term reads through a subscription of its own, so no chunk or credit can carry
// over from one activation to the next. Every member locks on the partition's
// leader, so when a node takes the owner's lock with it, all of them know.
type member struct {
	*run
	life    context.Context // outlasts the loop
	p       *partition
	bounds  *bounds
	helpers *sync.WaitGroup
	mark    atomic.Pointer[wire.Chunk] // by which the stream is recognised

	seat *sac.Seat
	wake time.Time
	news chan update

	lease    *conn.Lease // nil while there is none
	home     string      // the last lease's node
	former   *conn.Conn  // of the last membership that was cut off
	refusals errs.Refusals
	mixed    errs.Refusals // of joins beside a plain stream's member, which may be HasMembers
	looks    retry.Backoff // while the Store is down

	// The latest membership.
	number   int
	sub      *conn.Subscription // once it has had an update
	joinedAt time.Time          // zero until the broker has taken it
	chosen   bool               // its last update was an activation
	leave    context.CancelFunc
	left     chan struct{} // closed when it is gone; nil once the loop knows
}

func newMember(life context.Context, r *run, p *partition, b *bounds, helpers *sync.WaitGroup, partitions int) *member {
	every := max(time.Second, time.Duration(partitions)*lookSpacing)
	if r.cfg.StopAtEnd {
		every = endPoll
	}
	p.tracker.init(r.cfg, p.name)
	return &member{
		run: r, life: life, p: p, bounds: b, helpers: helpers,
		seat: sac.NewSeat(every, rand.NewPCG(rand.Uint64(), rand.Uint64())), news: make(chan update, maxUpdates),
		mixed: errs.Refusals{Worked: true}, looks: storeBackoff(),
	}
}

func (m *member) updates() <-chan update {
	if m == nil {
		return nil
	}
	return m.news
}

func (m *member) remember(mark wire.Chunk) {
	if mark.Records > 0 {
		m.mark.Store(&mark)
	}
}

// keep has a helper keep a lease for as long as the loop runs. It calls ended last.
func (m *member) keep(role conn.Role, of part, attach, serve func(*conn.Lease) error, ended func()) {
	r, p, life := m.run, m.p, m.life
	recovery := conn.Recovery{Pool: r.pool, Stream: p.name, Role: role, Persist: p.late || role == conn.Locking, Failed: func(err error) { p.post(troubled{part: of, err: err}) }}
	m.helpers.Go(func() {
		defer ended()
		if err := recovery.Keep(life, attach, serve); life.Err() == nil && (r.ctx.Err() == nil || !errs.Retryable(err)) {
			r.fail(err)
		}
	})
}

// begin reaches the partition's leader, and stores where a new group starts.
func (m *member) begin() error {
	p := m.p
	m.remember(m.bounds.mark)
	m.keep(conn.Tracking, trackerPart, func(l *conn.Lease) error {
		if err := p.tracker.watch(l); err != nil {
			return err
		}
		var mark wire.Chunk
		if latest := m.mark.Load(); latest != nil {
			mark = *latest
		}
		if t := p.owned(); t != nil && t.feed.Mark().Records > 0 {
			mark = t.feed.Mark()
		}
		return fetch.Recognise(l.Context(), fetch.On(l), p.name, mark)
	}, func(l *conn.Lease) error {
		p.post(troubled{part: trackerPart})
		return p.tracker.serve(m.life, l)
	}, p.tracker.close)
	if err := m.bounds.seek(m.run, p); err != nil {
		return err
	}
	m.remember(m.bounds.mark)
	return m.bounds.place(m.run, p)
}

// connect reaches the leader again, for the lock.
func (m *member) connect() {
	p, life := m.p, m.life
	m.keep(conn.Locking, lockPart, func(*conn.Lease) error { return nil }, func(l *conn.Lease) error {
		p.post(memberEvent{kind: leaseBegan, lease: l})
		err := l.Wait(life)
		p.post(memberEvent{kind: leaseEnded, lease: l, err: err})
		return err
	}, func() {})
}

// takeForMember is the loop's part in a memberEvent.
func (l *loop) takeForMember(e memberEvent) {
	m := l.member
	switch e.kind {
	case leaseBegan:
		moved := m.home != "" && m.home != e.lease.Home()
		m.lease, m.home = e.lease, e.lease.Home()
		if moved {
			l.follow(sac.Event{Kind: sac.LeaderMoved})
		}
	case leaseEnded:
		m.lease, m.former, l.trouble[lockPart] = nil, e.lease.Conn, e.err
		l.follow(sac.Event{Kind: sac.Disconnected})
	case joinEnded:
		switch {
		case e.number != m.number || m.leave == nil:
		case e.err == nil:
			m.joinedAt, m.refusals, m.mixed = time.Now(), errs.Refusals{Worked: true}, errs.Refusals{Worked: true}
			l.trouble[lockPart], l.trouble[ownerPart] = nil, nil
		case m.final(e.err):
			l.fail(e.err)
		default:
			e.lease.Fail(e.err)
		}
	case leaveEnded:
		if e.number == m.number {
			m.left = nil
		}
	}
}

// final reports whether a join's failure ends the run.
func (m *member) final(err error) bool {
	if conn.HasCode(err, wire.PreconditionFailed) {
		return m.mixed.Final(err, false)
	}
	return m.refusals.Final(err, errs.Retryable(err))
}

// updated turns an update into the seat's event. One for a membership that has
// ended was answered when its subscription closed.
func (m *member) updated(u update) sac.Event {
	if u.number != m.number || m.leave == nil {
		return sac.Event{Kind: sac.Tick}
	}
	m.sub, m.chosen = u.sub, u.active
	if !u.active {
		m.signs.add(sac.Signs{Shared: true})
	}
	return sac.Event{Kind: sac.Updated, Correlation: u.correlation, Active: u.active}
}

func (m *member) step(e sac.Event, at sac.Moment) sac.Plan {
	if m.lease == nil && e.Kind == sac.Called {
		e.Kind = sac.Tick
	}
	if m.lease != nil && m.lease.Context().Err() == nil {
		at.Heard = m.lease.Heard()
	}
	plan := m.seat.Step(e, at)
	m.wake = plan.Wake
	return plan
}

// carryOut does a plan's part with the broker.
func (m *member) carryOut(plan sac.Plan) {
	if len(plan.Answer) > 0 {
		m.sub.Answer(plan.Answer...)
	}
	if plan.Leave {
		m.leave()
		m.sub, m.joinedAt, m.leave, m.chosen = nil, time.Time{}, nil, false
	}
	if plan.Join {
		m.join()
	}
	if errand := plan.Errand; errand != nil {
		m.helpers.Go(func() { m.p.post(m.runErrand(*errand)) })
	}
	if plan.Ownerless {
		m.log.Warn("rejoining", "partition", m.p.name, "group", m.cfg.Group, "cause", errNoOwner)
	}
	if plan.Reorder || plan.Displaced || plan.Shared {
		m.signs.add(sac.Signs{Reorder: plan.Reorder, Displaced: plan.Displaced, Shared: plan.Shared})
	}
	if plan.Reconnect && m.former != nil {
		m.former.Break(errNoOwner)
		m.former = nil
	}
}

// runErrand gives the event that ends an errand.
func (m *member) runErrand(e sac.Errand) event {
	record, err := m.p.tracker.run(m.life, e)
	if err != nil {
		return forSeat{Kind: sac.Failed}
	}
	if e.Peek && m.p.owned() == nil {
		m.remember(m.p.tracker.newest)
	}
	if m.cfg.Store != nil && e.Look {
		ctx, cancel := context.WithTimeout(m.life, lookLimit)
		defer cancel()
		err = errs.Guard(func() (err error) {
			record.Offset, record.Stored, err = m.cfg.Store.Load(ctx, m.cfg.Group, m.p.name)
			return err
		})
		if err != nil && ctx.Err() != nil {
			err = errSlowStore
		}
		if err != nil {
			return lookFailed{err}
		}
	}
	if !record.Stored {
		record.Offset = m.bounds.start - 1
	}
	return recordRead{record, e.Look}
}

// join starts a membership, which lasts until leave is called.
func (m *member) join() {
	ctx, leave := context.WithCancel(m.life)
	before, left := m.left, make(chan struct{})
	m.number, m.leave, m.left = m.number+1, leave, left
	cfg, p, lease, number, news := m.cfg, m.p, m.lease, m.number, m.news
	properties := lockProperties(cfg.Group)
	properties[note.MemberProperty] = memberName(m.pool)
	if p.name != cfg.Stream {
		properties["super-stream"] = cfg.Stream
	}
	sink := conn.Sink{Update: func(sub *conn.Subscription, correlation uint32, active bool) {
		select {
		case news <- update{sub, number, correlation, active}:
		default:
			lease.Fail(errs.Errorf(superstream.ErrUnavailable, "over %d group updates are waiting", maxUpdates))
		}
	}}
	m.helpers.Go(func() {
		defer p.post(memberEvent{kind: leaveEnded, number: number})
		defer close(left)
		if before != nil {
			<-before
		}
		sub, err := lease.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, sink)
		if conn.HasCode(err, wire.PreconditionFailed) {
			err = errs.Invalid("%w: group %q has members that read this partition as a plain stream and as part of a super stream: use one way, or another name", err, cfg.Group)
		}
		p.post(memberEvent{kind: joinEnded, lease: lease, number: number, err: err})
		if err == nil {
			<-ctx.Done()
			sub.Leave(context.WithoutCancel(ctx))
		}
	})
}

// passedOver reports whether the broker has had time to choose this member, if it would.
func (m *member) passedOver() bool { return !m.joinedAt.IsZero() && time.Since(m.joinedAt) > endPoll }

// awaitLeave waits until the broker has heard that the member has left.
func (m *member) awaitLeave() {
	if m != nil && m.left != nil {
		<-m.left
	}
}

func (m *member) standing(in phase) standing {
	switch {
	case in == ended:
		return departed
	case m.lease == nil:
		return unreached
	case !m.joinedAt.IsZero():
		return joined
	case m.left == nil && m.seat.NeedsCall():
		return waitingForTurn
	}
	return changing
}
