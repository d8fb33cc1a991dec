package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/sac"
)

const (
	// gatherLimit is how long a turn waits for one more partition to reach its leader.
	gatherLimit  = time.Second
	standingPoll = 5 * time.Millisecond
	settlePoll   = 50 * time.Millisecond
)

// Joiner has all of a consumer's partitions join the group together, in turns that it
// takes with the other members. Package sac says why.
type Joiner struct {
	cfg        Config
	partitions func() []Partition
	turns      sac.Turns
}

// NewJoiner makes a joiner. Each call of partitions gives a new slice of those there are by then.
func NewJoiner(cfg Config, partitions func() []Partition) *Joiner {
	return &Joiner{cfg: cfg, partitions: partitions}
}

// Signs collects what the loops have to tell the joiner.
type Signs struct {
	wake chan struct{}

	mu   sync.Mutex
	seen sac.Signs
}

// NewSigns makes an empty collection.
func NewSigns() *Signs { return &Signs{wake: make(chan struct{}, 1)} }

// Add wakes the joiner, which then also reads the partitions' reports.
func (s *Signs) Add(more sac.Signs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = sac.Signs{Reorder: s.seen.Reorder || more.Reorder, Displaced: s.seen.Displaced || more.Displaced, Shared: s.seen.Shared || more.Shared}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Signs) take() (seen sac.Signs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, s.seen = s.seen, sac.Signs{}
	return seen
}

func (s *Signs) takeShared() (shared bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared, s.seen.Shared = s.seen.Shared, false
	return shared
}

// Keep takes a turn whenever one is due, until ctx ends.
func (r *Joiner) Keep(ctx context.Context) {
	for ctx.Err() == nil {
		seen := r.cfg.Signs.take()
		seen.NeedsCall, seen.Chosen = r.count(WaitingForTurn) > 0, r.chosen()
		due, ownerless, wake := r.turns.Due(time.Now(), seen)
		if due {
			r.takeTurn(ctx, ownerless)
			continue
		}
		var later <-chan time.Time
		if !wake.IsZero() {
			later = time.After(time.Until(wake))
		}
		select {
		case <-ctx.Done():
		case <-r.cfg.Signs.wake:
		case <-later:
		}
	}
}

// chosen is nil unless the consumer has joined every partition of the stream.
func (r *Joiner) chosen() (chosen []bool) {
	for _, p := range r.partitions() {
		said := p.Report()
		if said.Standing != Joined || r.cfg.Subset {
			return nil
		}
		chosen = append(chosen, said.Chosen)
	}
	return chosen
}

func (r *Joiner) some(is func(Report) bool) bool {
	return slices.ContainsFunc(r.partitions(), func(p Partition) bool { return is(p.Report()) })
}

func (r *Joiner) count(standings ...Standing) (n int) {
	for _, p := range r.partitions() {
		if slices.Contains(standings, p.Report().Standing) {
			n++
		}
	}
	return n
}

// awaitNone waits until no partition has one of the standings, or their number has
// not fallen for a while.
func (r *Joiner) awaitNone(ctx context.Context, patience time.Duration, standings ...Standing) {
	least, since := r.count(standings...), time.Now()
	for least > 0 && time.Since(since) < patience && retry.Sleep(ctx, standingPoll) {
		if n := r.count(standings...); n < least {
			least, since = n, time.Now()
		}
	}
}

func (r *Joiner) takeTurn(ctx context.Context, ownerless bool) {
	r.awaitNone(ctx, gatherLimit, Unreached)
	turn, release := r.lock(ctx)
	defer release()
	standsBy := r.some(func(s Report) bool { return s.EverJoined && s.Standby })
	leaves, whole := r.turns.Leaves(r.cfg.Signs.takeShared() || standsBy), r.count(Joined, Changing) == 0
	if leaves && !whole && turn.Err() == nil { // Without the turn the coordinator may be down, and would choose no successor.
		if ownerless {
			r.cfg.Log.Warn("rejoining", "stream", r.cfg.Stream, "group", r.cfg.Group, "cause", ErrNoOwner)
			r.tellAll(Ownerless{})
		}
		r.tellAll(ForSeat{Kind: sac.Dismissed})
		r.awaitNone(ctx, sac.SettleLimit, Joined, Changing)
		whole = r.count(Joined, Changing) == 0
		r.settle(ctx)
	}
	r.tellAll(ForSeat{Kind: sac.Called})
	r.awaitNone(ctx, sac.SettleLimit, WaitingForTurn, Changing)
	whole = whole && r.count(WaitingForTurn, Changing) == 0
	if len(r.partitions()) > 1 {
		r.settle(ctx)
	} else {
		whole = true
	}
	met := r.cfg.Signs.takeShared() && !leaves // What its own leaving has caused says nothing new.
	alone := !met && !r.some(func(s Report) bool { return s.Standing != Departed && !s.Chosen })
	r.turns.Taken(time.Now(), turn.Err() == nil, whole, alone)
}

func (r *Joiner) tellAll(e Event) {
	for _, p := range r.partitions() {
		p.Post(e)
	}
}

// settle waits until the hand-overs that a join or leave has caused are over. On a busy
// machine they begin late, so a change in any partition starts the wait again.
func (r *Joiner) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sac.SettleLimit)
	defer cancel()
	var before []sac.Heartbeat
	for changed := time.Now(); retry.Sleep(ctx, settlePoll); {
		quiet, heartbeats := time.Since(changed), r.heartbeats(ctx)
		if before != nil && !slices.Equal(heartbeats, before) {
			changed = time.Now()
		} else if !slices.ContainsFunc(heartbeats, func(b sac.Heartbeat) bool { return !b.Settled(quiet) }) {
			return
		}
		before = heartbeats
	}
}

// heartbeats reads those of the partitions that can be reached.
func (r *Joiner) heartbeats(ctx context.Context) []sac.Heartbeat {
	partitions := slices.DeleteFunc(r.partitions(), func(p Partition) bool {
		s := p.Report().Standing
		return s == Unreached || s == Departed
	})
	heartbeats := make([]sac.Heartbeat, len(partitions))
	var reads sync.WaitGroup
	for i, p := range partitions {
		reads.Go(func() { heartbeats[i], _ = p.Tracker().heartbeat(ctx) }) // One that cannot be read shows no hand-over.
	}
	reads.Wait()
	return heartbeats
}

// turnProperties are those of the lock under which a group's members take turns.
func turnProperties(group string) map[string]string {
	return conn.LockProperties(note.Name("turn", group))
}

// lock waits for the turn, which is to be the active member of a group of its own
// on the first partition. With one partition there is no order to keep. The context
// that it returns has ended unless the member has the turn.
func (r *Joiner) lock(ctx context.Context) (turn context.Context, release func()) {
	partitions := r.partitions()
	if len(partitions) == 1 {
		return ctx, func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, sac.TurnWait)
	defer cancel()
	reach, cancelReach := context.WithTimeout(ctx, gatherLimit)
	defer cancelReach()
	recovery := conn.Recovery{Pool: r.cfg.Pool, Stream: partitions[0].Name(), Role: conn.Locking}
	attachment, err := recovery.Attach(reach, func(*conn.Attachment) error { return nil })
	if err != nil {
		return reach, func() {}
	}
	sub, chosen, err := attachment.RequestLock(ctx, turnProperties(r.cfg.Group))
	if err != nil {
		return ctx, attachment.Release
	}
	release = func() { sub.Close(); attachment.Release() }
	select {
	case <-chosen:
		return attachment.Context(), release
	case <-attachment.Context().Done():
	case <-ctx.Done():
	}
	return ctx, release
}
