package consumer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

const (
	// gatherLimit is how long a turn waits for one more partition to reach its leader.
	gatherLimit  = time.Second
	standingPoll = 5 * time.Millisecond
	settlePoll   = 50 * time.Millisecond
	// retakeAfter is the pause before a turn that did not count is taken again.
	retakeAfter = 2 * time.Second
)

// roster has all of a run's partitions join the group together, in turns that it
// takes with the other members. Package sac says why.
type roster struct {
	*run
	partitions func() []*partition
	suspected  time.Time // when it last took a turn on suspicion
	replaced   time.Time // when it last asked for one to regain its place
}

func (r *run) wantTurn() {
	select {
	case r.turnWanted <- struct{}{}:
	default:
	}
}

func (r *roster) keep(ctx context.Context) {
	var retake <-chan time.Time
	for {
		retaking := false
		select {
		case <-ctx.Done():
			return
		case <-r.turnWanted:
		case <-retake:
			retaking = true
		}
		needed := r.count(waitingForTurn) > 0
		if needed {
			r.suspected = time.Time{}
		}
		suspicious := r.suspicious.Swap(false) && time.Since(r.suspected) > sac.ReorderEvery
		if suspicious {
			r.suspected = time.Now()
		}
		if r.displaced.Swap(false) && retake == nil {
			r.accompanied.Store(true)
			retake = time.After(time.Until(r.replaced.Add(sac.ReorderEvery)))
			r.replaced = time.Now()
		}
		if !suspicious && !retaking && !needed {
			continue
		}
		retake = nil
		if !r.takeTurn(ctx, suspicious) {
			r.accompanied.Store(true)
			retake = time.After(retakeAfter)
		}
	}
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

// takeTurn reports whether the member is known to have one place in every partition's order.
func (r *roster) takeTurn(ctx context.Context, suspicious bool) (inOrder bool) {
	r.awaitNone(ctx, gatherLimit, unreached)
	turn, release := r.lock(ctx)
	defer release()
	// Without the turn the coordinator may be down, and would choose no successor. A
	// member that has had every partition since its last turn is alone, and in order as it is.
	shared := r.accompanied.Load() || slices.ContainsFunc(r.partitions(), func(p *partition) bool { s := p.report(); return s.everJoined && s.phase == standby })
	whole := r.count(joined, changing) == 0
	if turn.Err() == nil && shared && !whole {
		if suspicious {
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
	if len(r.partitions()) == 1 {
		return true
	}
	whole = whole && r.count(waitingForTurn, changing) == 0
	r.settle(ctx)
	r.accompanied.Store(false)
	alone := !slices.ContainsFunc(r.partitions(), func(p *partition) bool { s := p.report(); return s.standing != departed && !s.chosen })
	if !alone {
		r.accompanied.Store(true)
	}
	return turn.Err() == nil && (whole || alone && !shared)
}

func (r *roster) tellAll(e event) {
	for _, p := range r.partitions() {
		p.post(e)
	}
}

// settle waits until the hand-overs that a join or leave has caused are over.
func (r *roster) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sac.SettleLimit)
	defer cancel()
	var waits sync.WaitGroup
	began := time.Now()
	for _, p := range r.partitions() {
		if s := p.report().standing; s == unreached || s == departed {
			continue
		}
		waits.Go(func() {
			for retry.Sleep(ctx, settlePoll) {
				if beacon, err := p.tracker.beacon(ctx); err != nil || beacon.Settled(time.Since(began)) {
					return
				}
			}
		})
	}
	waits.Wait()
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
	chosen := make(chan struct{})
	granted := sync.OnceFunc(func() { close(chosen) })
	properties := map[string]string{"single-active-consumer": "true", "name": noteName("turn", r.cfg.Group)}
	sub, err := lease.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{
		Update: func(sub *conn.Subscription, correlation uint32, active bool) {
			sub.Answer(correlation)
			if active {
				granted()
			}
		},
	})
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
