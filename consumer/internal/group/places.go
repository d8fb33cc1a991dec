package group

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
)

const (
	// subscribeGrace is how long a member that leaves waits for the answer to a subscription.
	subscribeGrace = time.Second
	// reservedIDs is how many of a connection's subscription ids a shake leaves for seats that join.
	reservedIDs = 64
)

// places takes and ends a membership's subscriptions to its lock.
type places struct {
	attachment *conn.Attachment
	properties map[string]string
	chosen     atomic.Pointer[conn.Subscription] // the one that has the lock, until it has stepped down
}

// take subscribes at the end of the line.
func (p *places) take(ctx context.Context, update func(sub *conn.Subscription, correlation uint32, active bool)) (*conn.Subscription, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// One that is given up on is closed without a wait, and could outlast the run.
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		retry.Sleep(patient, subscribeGrace)
		cancel()
	})()
	sink := conn.Sink{Update: func(sub *conn.Subscription, correlation uint32, active bool) {
		if active {
			p.chosen.Store(sub)
		}
		update(sub, correlation, active)
	}}
	return p.attachment.Subscribe(patient, wire.OffsetSpec{Type: wire.OffsetNext}, p.properties, sink)
}

// shake takes up to so many more places, until the broker has given one of them the lock, and ends them
// again. Nobody else is stepping down then, however slow, so the broker tells its next choice. If the
// places are enough and none gets the lock, they have not changed its choice at all.
//
// If ctx ends first, it returns them, to be ended together with the seat's own.
func (p *places) shake(ctx context.Context, most int) (subs []*conn.Subscription) {
	shaking, end := context.WithTimeout(ctx, sac.ShakeLimit)
	defer end()
	update := func(sub *conn.Subscription, correlation uint32, active bool) {
		if active { // A deactivation is answered as the subscription ends.
			sub.Answer(correlation)
			end()
		}
	}
	for len(subs) < most && shaking.Err() == nil && p.attachment.FreeIDs() > reservedIDs {
		sub, err := p.take(ctx, update)
		if err != nil {
			break
		}
		subs = append(subs, sub)
		retry.Sleep(shaking, sac.ShakeEvery)
	}
	for most > 0 && len(subs) == most && p.chosen.Load() == nil && shaking.Err() == nil {
		retry.Sleep(shaking, sac.ShakeEvery)
	}
	if ctx.Err() != nil || len(subs) == 0 {
		return subs
	}
	lasting := context.WithoutCancel(ctx)
	p.leave(lasting, subs)
	retry.Sleep(lasting, sac.ChangeEvery) // The broker follows that before the seat acts on its own place, or leaves it.
	return nil
}

// leave ends subscriptions. If there are several, it first gives the heir time to join. It ends the
// one that has the lock last, so that the broker chooses nobody meanwhile. Any other change is
// kept apart from the next, which may be the seat's joining again.
func (p *places) leave(ctx context.Context, subs []*conn.Subscription) {
	several := len(subs) > 1
	if several {
		retry.Sleep(ctx, sac.ChangeEvery)
	}
	for ; len(subs) > 0; subs = subs[1:] {
		if last := len(subs) - 1; subs[0] == p.chosen.Load() {
			subs[0], subs[last] = subs[last], subs[0]
		}
		subs[0].Leave(ctx)
		p.chosen.CompareAndSwap(subs[0], nil)
		if several && p.chosen.Load() == nil {
			retry.Sleep(ctx, sac.ChangeEvery)
		}
	}
}
