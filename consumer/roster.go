package consumer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/sac"
)

const (
	// gatherLimit is how long a turn waits for one more partition to reach its leader.
	gatherLimit  = time.Second
	standingPoll = 5 * time.Millisecond
	settlePoll   = 50 * time.Millisecond
)

// roster has all of a run's partitions join the group together, in turns that it
// takes with the other members. Package sac says why.
type roster struct {
	*run
	partitions func() []*partition
	turns      sac.Turns
}

// signs collects what the loops have to tell the roster.
type signs struct {
	wake chan struct{}

	mu   sync.Mutex
	seen sac.Signs
}

func (s *signs) add(more sac.Signs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = sac.Signs{Reorder: s.seen.Reorder || more.Reorder, Displaced: s.seen.Displaced || more.Displaced, Shared: s.seen.Shared || more.Shared}
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *signs) take() (seen sac.Signs) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, s.seen = s.seen, sac.Signs{}
	return seen
}

func (s *signs) takeShared() (shared bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared, s.seen.Shared = s.seen.Shared, false
	return shared
}

func (r *roster) keep(ctx context.Context) {
	for ctx.Err() == nil {
		seen := r.signs.take()
		seen.NeedsCall, seen.Chosen = r.count(waitingForTurn) > 0, r.chosen()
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
		case <-r.signs.wake:
		case <-later:
		}
	}
}

// chosen is nil unless the consumer has joined every partition of the stream.
func (r *roster) chosen() (chosen []bool) {
	for _, p := range r.partitions() {
		said := p.report()
		if said.standing != joined || len(r.cfg.Partitions) > 0 {
			return nil
		}
		chosen = append(chosen, said.chosen)
	}
	return chosen
}

func (r *roster) some(is func(report) bool) bool {
	return slices.ContainsFunc(r.partitions(), func(p *partition) bool { return is(p.report()) })
}

func (r *roster) count(standings ...standing) (n int) {
	for _, p := range r.partitions() {
		if slices.Contains(standings, p.report().standing) {
			n++
		}
	}
	return n
}

// awaitNone waits until no partition has one of the standings, or their number has
// not fallen for a while.
func (r *roster) awaitNone(ctx context.Context, patience time.Duration, standings ...standing) {
	least, since := r.count(standings...), time.Now()
	for least > 0 && time.Since(since) < patience && retry.Sleep(ctx, standingPoll) {
		if n := r.count(standings...); n < least {
			least, since = n, time.Now()
		}
	}
}

func (r *roster) takeTurn(ctx context.Context, ownerless bool) {
	r.awaitNone(ctx, gatherLimit, unreached)
	turn, release := r.lock(ctx)
	defer release()
	standsBy := r.some(func(s report) bool { return s.everJoined && s.phase == standby })
	leaves, whole := r.turns.Leaves(r.signs.takeShared() || standsBy), r.count(joined, changing) == 0
	if leaves && !whole && turn.Err() == nil { // Without the turn the coordinator may be down, and would choose no successor.
		if ownerless {
			r.log.Warn("rejoining", "stream", r.cfg.Stream, "group", r.cfg.Group, "cause", errNoOwner)
			r.tellAll(troubled{part: ownerPart, err: errNoOwner})
		}
		r.tellAll(forSeat{Kind: sac.Dismissed})
		r.awaitNone(ctx, sac.SettleLimit, joined, changing)
		whole = r.count(joined, changing) == 0
		r.settle(ctx)
	}
	r.tellAll(forSeat{Kind: sac.Called})
	r.awaitNone(ctx, sac.SettleLimit, waitingForTurn, changing)
	whole = whole && r.count(waitingForTurn, changing) == 0
	if len(r.partitions()) > 1 {
		r.settle(ctx)
	} else {
		whole = true
	}
	met := r.signs.takeShared() && !leaves // What its own leaving has caused says nothing new.
	alone := !met && !r.some(func(s report) bool { return s.standing != departed && !s.chosen })
	r.turns.Taken(time.Now(), turn.Err() == nil, whole, alone)
}

func (r *roster) tellAll(e event) {
	for _, p := range r.partitions() {
		p.post(e)
	}
}

// settle waits until the hand-overs that a join or leave has caused are over. On a busy
// machine they begin late, so a change in any partition starts the wait again.
func (r *roster) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sac.SettleLimit)
	defer cancel()
	var before []sac.Beacon
	for changed := time.Now(); retry.Sleep(ctx, settlePoll); {
		quiet, beacons := time.Since(changed), r.beacons(ctx)
		if before != nil && !slices.Equal(beacons, before) {
			changed = time.Now()
		} else if !slices.ContainsFunc(beacons, func(b sac.Beacon) bool { return !b.Settled(quiet) }) {
			return
		}
		before = beacons
	}
}

// beacons reads those of the partitions that can be reached.
func (r *roster) beacons(ctx context.Context) []sac.Beacon {
	partitions := slices.DeleteFunc(r.partitions(), func(p *partition) bool {
		s := p.report().standing
		return s == unreached || s == departed
	})
	beacons := make([]sac.Beacon, len(partitions))
	var reads sync.WaitGroup
	for i, p := range partitions {
		reads.Go(func() { beacons[i], _ = p.tracker.beacon(ctx) }) // One that cannot be read shows no hand-over.
	}
	reads.Wait()
	return beacons
}

// lock waits for the turn, which is to be the active member of a group of its own
// on the first partition. With one partition there is no order to keep. The context
// that it returns has ended unless the member has the turn.
func (r *roster) lock(ctx context.Context) (turn context.Context, release func()) {
	partitions := r.partitions()
	if len(partitions) == 1 {
		return ctx, func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, sac.TurnWait)
	defer cancel()
	reach, cancelReach := context.WithTimeout(ctx, gatherLimit)
	defer cancelReach()
	recovery := conn.Recovery{Pool: r.pool, Stream: partitions[0].name, Role: conn.Locking}
	lease, err := recovery.Attach(reach, func(*conn.Lease) error { return nil })
	if err != nil {
		return reach, func() {}
	}
	sub, chosen, err := requestLock(ctx, lease, turnProperties(r.cfg.Group))
	if err != nil {
		return ctx, lease.Release
	}
	release = func() { sub.Close(); lease.Release() }
	select {
	case <-chosen:
		return lease.Context(), release
	case <-lease.Context().Done():
	case <-ctx.Done():
	}
	return ctx, release
}
