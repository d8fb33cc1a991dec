package group

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer/internal/fetch"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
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

// SeatConfig is a seat's settings.
type SeatConfig struct {
	Config
	// Partitions is how many the consumer reads, and Index is this one's place among them.
	Partitions, Index int
	// Late says that the partition was added during the run.
	Late bool
	// Load reads the group's offset from a store of its own. It is nil if the broker has it.
	Load func(context.Context) (offset int64, stored bool, err error)
	// Fail is told why the leader cannot be reached any more.
	Fail func(error)
}

// Seat does the I/O of a [sac.Seat]. The partition's loop alone calls its methods, but for Track
// and Remember.
//
// Its subscription never has credit, and serves only as the lock on the partition.
// Each term reads through a subscription of its own, so no chunk or credit can carry
// over from one activation to the next. Members lock on the partition's
// leader, so when a node takes the owner's lock with it, all of them know.
type Seat struct {
	cfg     SeatConfig
	life    context.Context // outlasts the loop
	p       Partition
	tracker *Tracker
	helpers sync.WaitGroup
	mark    atomic.Pointer[wire.Chunk] // by which the stream is recognised

	passedOver, queued atomic.Bool // for the sharer

	rules *sac.Seat
	wake  time.Time
	told  bool         // the seat has heard what to want
	mine  bool         // that is the partition
	last  sac.MemberID // whose heartbeat it has seen last
	news  chan Update

	attachment *conn.Attachment // nil while there is none
	home       string           // the last attachment's node
	former     *conn.Conn       // of the last membership that was cut off
	refusals   errs.Refusals
	mixed      errs.Refusals // of joins beside a plain stream's member, which may be HasMembers

	// The latest membership.
	number   int
	subs     []*conn.Subscription // those that have had an update
	active   bool                 // the latest update
	places   *places
	joinedAt time.Time          // zero until the broker has taken it
	presses  chan struct{}      // asks for another subscription
	shakes   chan struct{}      // asks for a shake
	leave    context.CancelFunc // nil once it has ended
	left     chan struct{}      // closed when it is gone; nil once the loop knows
}

// NewSeat makes a seat, whose goroutines last until life ends.
func NewSeat(life context.Context, cfg SeatConfig, p Partition) *Seat {
	every := max(time.Second, time.Duration(cfg.Partitions)*lookSpacing)
	if cfg.StopAtEnd {
		every = endPoll
	}
	return &Seat{
		cfg: cfg, life: life, p: p, tracker: newTracker(cfg.Group, p.Name(), cfg.Load != nil),
		rules: sac.NewSeat(cfg.Self, every, rand.NewPCG(rand.Uint64(), rand.Uint64())), news: make(chan Update, maxUpdates),
		mixed: errs.Refusals{Worked: true},
	}
}

// Tracker is the member's. It has an attachment once Track has been called.
func (s *Seat) Tracker() *Tracker { return s.tracker }

// Wake is when the seat next needs a tick, or zero.
func (s *Seat) Wake() time.Time { return s.wake }

// Updates are for [Seat.Updated]. A nil seat has none.
func (s *Seat) Updates() <-chan Update {
	if s == nil {
		return nil
	}
	return s.news
}

// Remember keeps a chunk by which each new attachment recognises the stream.
func (s *Seat) Remember(mark wire.Chunk) {
	if mark.Records > 0 {
		s.mark.Store(&mark)
	}
}

// keep has a helper keep an attachment for as long as the member lives. It calls ended last.
func (s *Seat) keep(role conn.Role, failed func(error), attach, serve func(*conn.Attachment) error, ended func()) {
	recovery := conn.Recovery{Pool: s.cfg.Pool, Stream: s.p.Name(), Role: role, Persist: s.cfg.Late || role == conn.Locking, Failed: failed}
	s.helpers.Go(func() {
		defer ended()
		if err := recovery.Keep(s.life, attach, serve); s.life.Err() == nil {
			s.cfg.Fail(err)
		}
	})
}

// Track starts to keep an attachment on the partition's leader, for the tracker.
func (s *Seat) Track() {
	s.keep(conn.Tracking, func(err error) { s.p.Post(TrackerTrouble{err}) }, func(a *conn.Attachment) error {
		if err := s.tracker.watch(a); err != nil {
			return err
		}
		var mark wire.Chunk
		if latest := s.mark.Load(); latest != nil {
			mark = *latest
		}
		if read, _ := s.p.Owned(); read.Records > 0 {
			mark = read
		}
		return fetch.Recognise(a.Context(), fetch.On(a), s.p.Name(), mark)
	}, func(a *conn.Attachment) error {
		s.p.Post(TrackerTrouble{})
		return s.tracker.serve(s.life, a)
	}, s.tracker.close)
}

// Step gives the seat an event.
func (s *Seat) Step(e sac.Event, at sac.Moment) sac.Plan {
	switch e.Kind {
	case sac.Wanted:
		s.told, s.mine = true, e.Want.Mine
	case sac.Finished:
		signal(s.cfg.Signs.change)
	case sac.Returned:
		if last := e.Observation.Heartbeat.Member(); s.mine && last != s.last {
			s.last = last
			signal(s.cfg.Signs.change)
		}
	default:
	}
	if s.attachment != nil && s.attachment.Context().Err() == nil {
		at.Heard = s.attachment.Heard()
	}
	plan := s.rules.Step(e, at)
	s.wake = plan.Wake
	if plan.Queued {
		s.queued.Store(true)
	}
	if was := s.passedOver.Swap(plan.PassedOver); plan.PassedOver && !was || plan.Queued || plan.Start {
		signal(s.cfg.Signs.change)
	}
	return plan
}

// CarryOut does a plan's part with the broker.
func (s *Seat) CarryOut(plan sac.Plan) {
	if len(plan.Answer) > 0 && !plan.Leave { // Each subscription answers as it ends.
		for _, sub := range s.subs {
			if !s.active {
				s.places.chosen.CompareAndSwap(sub, nil)
			}
			sub.Answer(plan.Answer...)
		}
	}
	if plan.Leave {
		s.leave()
		s.subs, s.joinedAt, s.leave = nil, time.Time{}, nil
	}
	if plan.Join {
		s.join()
	}
	if poll := plan.Poll; poll != nil {
		s.helpers.Go(func() { s.p.Post(s.runPoll(*poll)) })
	}
	if plan.Ownerless {
		s.cfg.Log.Warn("rejoining", "partition", s.p.Name(), "group", s.cfg.Group, "cause", ErrNoOwner)
	}
	if plan.Press {
		signal(s.presses)
	}
	if plan.Shake {
		signal(s.shakes)
	}
	if plan.Reconnect && s.former != nil {
		s.former.Break(ErrNoOwner)
		s.former = nil
	}
}

// runPoll gives the event that ends a poll.
func (s *Seat) runPoll(e sac.Poll) Event {
	observation, err := s.tracker.run(s.life, e)
	if err != nil {
		return ForSeat{Kind: sac.Failed}
	}
	if e.Peek {
		if _, owned := s.p.Owned(); !owned {
			s.Remember(s.tracker.newest)
		}
	}
	if s.cfg.Load != nil && e.Look {
		if observation.Offset, observation.Stored, err = s.cfg.Load(s.life); err != nil {
			return LookFailed{err}
		}
	}
	return Observed{observation, e.Look}
}

// Wait waits for the member's goroutines, once its life has ended. A nil seat has none.
func (s *Seat) Wait() {
	if s != nil {
		s.helpers.Wait()
	}
}

// InPlace reports whether the member knows its part, and has subscribed to the lock if that takes it.
func (s *Seat) InPlace() bool {
	return s.attachment != nil && (s.told && !s.mine || !s.joinedAt.IsZero())
}
