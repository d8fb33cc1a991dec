package group

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/sac"
)

const (
	// startEvery is how often a member that does not have its share yet looks again.
	startEvery = 20 * time.Millisecond
	// scanLimit bounds a reading of the heartbeats, and the wait for one more partition
	// to be in reach for the first time.
	scanLimit = time.Second
	// scanSpacing is the least time between those readings for each partition, unless the members change.
	scanSpacing = 2 * time.Millisecond
	// lastRescan is as far apart as those readings get while nothing changes.
	lastRescan = 32 * time.Second
)

// Signs wake the sharer.
type Signs struct {
	change chan struct{} // a partition has changed hands, or a seat's place at its lock has changed
	fault  chan struct{} // a leader has moved
}

// NewSigns makes a set.
func NewSigns() Signs { return Signs{make(chan struct{}, 1), make(chan struct{}, 1)} }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sharer keeps a consumer on its group's roster, and tells each of its seats what to want.
type Sharer struct {
	cfg        Config
	partitions func() []Partition
	roster     *sac.Roster
	began      time.Time

	members    []sac.Member // as of the latest wants; nil before the first
	shares     []share      // by partition
	calledAt   time.Time    // when it last saw the roll called
	reachedAt  time.Time    // when a partition last came in reach for the first time
	scannedAt  time.Time
	rescanAt   time.Time
	rescanWait time.Duration
}

// share is what the sharer knows of a partition.
type share struct {
	Partition
	heartbeat  sac.Heartbeat
	read, told bool
	want       sac.Want
}

// NewSharer makes a sharer. Each call of partitions gives a new slice of those there are by then.
func NewSharer(cfg Config, partitions func() []Partition) *Sharer {
	return &Sharer{cfg: cfg, partitions: partitions, roster: sac.NewRoster(cfg.Self), began: time.Now()}
}

// Keep works until ctx ends, which takes the consumer off the roster.
func (s *Sharer) Keep(ctx context.Context) {
	s.list()
	sessions := make(chan *session)
	var keeper sync.WaitGroup
	defer keeper.Wait()
	first := s.shares[0].Name()
	keeper.Go(func() { s.keepSessions(ctx, first, sessions) })
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case current := <-sessions:
			s.serve(current)
			sessions <- nil
		case <-time.After(scanLimit):
			s.doWithout(ctx)
		}
	}
}

// keepSessions offers one session after another, and waits until each is handed back.
func (s *Sharer) keepSessions(ctx context.Context, partition string, sessions chan *session) {
	recovery := conn.Recovery{Pool: s.cfg.Pool, Stream: partition, Role: conn.Tracking, Persist: true}
	for {
		notes, err := recovery.Attach(ctx, func(a *conn.Attachment) error { return a.Serving() })
		if err != nil { // The partition's own tracker meets that too, and ends the run.
			return
		}
		current, err := openSession(ctx, s.cfg, s.roster, notes)
		if err == nil {
			select {
			case sessions <- current:
				<-sessions
			case <-ctx.Done():
			}
			err = current.close(nil)
		}
		notes.Release()
		if ctx.Err() == nil {
			s.cfg.Log.Debug("returning to the roster", "stream", s.cfg.Stream, "group", s.cfg.Group, "cause", err)
		}
	}
}

// doWithout has a member that has never read the roster take the partitions that nobody has.
func (s *Sharer) doWithout(ctx context.Context) {
	if s.members != nil || time.Since(s.began) < sac.RollPatience {
		return
	}
	s.list()
	s.scan(ctx)
	for i, p := range s.shares {
		if !p.want.Mine {
			s.tell(i, sac.Unheld(p.heartbeat))
		}
	}
}

// serve lasts as long as a session.
func (s *Sharer) serve(current *session) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-current.ctx.Done():
			return
		case other := <-current.freed:
			s.roster.Freed(other)
			current.watch()
		case <-timer.C:
		}
		s.list()
		select {
		case <-s.cfg.Signs.fault:
			current.calls = true
		case <-s.cfg.Signs.change:
			s.rescanAt, s.rescanWait = time.Time{}, 0
		default:
		}
		called, err := current.attend(len(s.shares))
		if err != nil {
			current.end(err)
			return
		}
		members := s.roster.Members()
		if called {
			s.calledAt = time.Now()
		}
		// Members that start together may write over each other's entries, and then call again.
		gathering := s.members == nil && s.starting() && time.Since(s.calledAt) < max(2*s.startPause(), s.spacing())
		if members != nil && !gathering && (called || !slices.Equal(members, s.members) || s.rescanDue()) {
			current.calls = s.reshare(current.ctx, members) || current.calls
		}
		if s.starting() {
			timer.Reset(s.startPause())
		} else {
			timer.Reset(retry.OnGrid(sac.RollEvery, sac.RollEvery))
		}
	}
}

func (s *Sharer) rescanDue() bool {
	return (s.members == nil || time.Since(s.scannedAt) >= s.spacing()) && !time.Now().Before(s.rescanAt)
}

// spacing is a pause that suits the group's width, since all that a wide group does takes longer.
func (s *Sharer) spacing() time.Duration { return time.Duration(len(s.shares)) * scanSpacing }

// starting reports whether a young member has yet to tell some seat its part.
func (s *Sharer) starting() bool {
	return time.Since(s.began) < sac.RollPatience && slices.ContainsFunc(s.shares, func(p share) bool { return !p.told })
}

// startPause grows with the member's age, since that is longer where the broker is slower.
func (s *Sharer) startPause() time.Duration { return max(startEvery, time.Since(s.began)/10) }

// list adds the partitions that the consumer has found since.
func (s *Sharer) list() {
	for _, p := range s.partitions()[len(s.shares):] {
		s.shares, s.reachedAt, s.rescanAt = append(s.shares, share{Partition: p}), time.Now(), time.Time{}
	}
}

// reshare tells the seats what to want among these members. It reports whether the others
// should do so too.
func (s *Sharer) reshare(ctx context.Context, members []sac.Member) (call bool) {
	changed, whole := s.scan(ctx)
	s.rescanWait = min(2*s.rescanWait, lastRescan)
	if changed || !whole || !slices.Equal(members, s.members) || s.rescanWait == 0 {
		s.rescanWait = sac.RollEvery / 2
	}
	s.rescanAt = time.Now().Add(s.rescanWait)
	if time.Since(s.reachedAt) < scanLimit && slices.ContainsFunc(s.shares, func(p share) bool { return !p.read }) {
		s.rescanAt = time.Time{} // A guess at the rest would move partitions for nothing.
		return false
	}
	if !slices.Equal(members, s.members) {
		s.cfg.Log.Info("sharing the partitions", "stream", s.cfg.Stream, "group", s.cfg.Group, "members", len(members))
	}
	s.members = members
	// A subset's partitions are not in the broker's order, so it cannot line up or press.
	sure := whole && len(s.cfg.Subset) == 0
	standings := make([]sac.Standing, len(s.shares))
	for i, p := range s.shares {
		if seat := p.Seat(); seat != nil {
			standings[i] = sac.Standing{Heartbeat: p.heartbeat, PassedOver: sure && seat.passedOver.Load(), Queued: seat.queued.Swap(false)}
		}
	}
	out := s.roster.ShareOut(time.Now(), members, standings)
	for i, want := range out.Wants {
		s.tell(i, want)
	}
	for _, i := range out.Requeue {
		if s.shares[i].told {
			s.shares[i].Post(ForSeat{Kind: sac.Requeued})
		}
	}
	if out.Soon {
		s.rescanAt, s.rescanWait = time.Time{}, 0
	}
	return out.Call
}

func (s *Sharer) tell(i int, want sac.Want) {
	if p := &s.shares[i]; p.read && (!p.told || want != p.want) {
		p.told, p.want = true, want
		p.Post(ForSeat{Kind: sac.Wanted, Want: want})
	}
}

// scan reads the heartbeats. It reports whether a partition has changed hands, and whether
// all were in reach.
func (s *Sharer) scan(ctx context.Context) (changed, whole bool) {
	ctx, cancel := context.WithTimeout(ctx, scanLimit)
	defer cancel()
	var (
		reads                sync.WaitGroup
		moved, fresh, missed atomic.Bool
	)
	for i := range s.shares {
		p := &s.shares[i]
		seat := p.Seat()
		if seat == nil {
			missed.Store(true)
			continue
		}
		reads.Go(func() {
			b, ok := seat.tracker.heartbeat(ctx)
			if !ok {
				missed.Store(true)
				return
			}
			moved.CompareAndSwap(false, b.Member() != p.heartbeat.Member())
			fresh.CompareAndSwap(false, !p.read)
			p.heartbeat, p.read = b, true
		})
	}
	reads.Wait()
	s.scannedAt = time.Now()
	if fresh.Load() {
		s.reachedAt = time.Now()
	}
	return moved.Load(), !missed.Load()
}
