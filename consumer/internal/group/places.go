package group

import (
	"context"
	"slices"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/sac"
)

// shakePlaces is the most that a shake adds. The broker's choice is the same with none, one, two and three
// more for at most one partition in 30, apart from the first few, where it cannot lose a hand-over.
const shakePlaces = 3

// subscriber takes a place at the end of a lock's line.
type subscriber func(conn.Sink) (*conn.Subscription, error)

// shake has the broker choose somebody else for a moment, and leaves the line as it was. A subscriber
// that the broker has chosen without telling it is then chosen again, and told.
func shake(ctx context.Context, subscribe subscriber) {
	activated := make(chan *conn.Subscription, 1)
	sink := conn.Sink{Update: func(sub *conn.Subscription, correlation uint32, active bool) {
		sub.Answer(correlation)
		if active && len(activated) == 0 {
			activated <- sub
		}
	}}
	var (
		subs   []*conn.Subscription
		chosen *conn.Subscription
	)
	for chosen == nil && len(subs) < shakePlaces {
		sub, err := subscribe(sink)
		if err != nil {
			break
		}
		subs = append(subs, sub)
		select {
		case chosen = <-activated:
		case <-time.After(sac.ShakeEvery):
		}
	}
	if i := slices.Index(subs, chosen); i > 0 { // It goes first, since it would keep messages waiting.
		subs[0], subs[i] = subs[i], subs[0]
	}
	for _, sub := range subs {
		sub.Leave(ctx)
		retry.Sleep(ctx, sac.ShakeEvery)
	}
}

// leavePlaces ends a seat's subscriptions. If there are several, it first gives the heir time to join.
// It ends the one that has the lock last, so that the broker chooses nobody meanwhile. If none
// has it, each change is kept apart from the next.
func leavePlaces(ctx context.Context, subs []*conn.Subscription, chosen func() *conn.Subscription) {
	several := len(subs) > 1
	if several {
		retry.Sleep(ctx, sac.ChangeEvery)
	}
	for ; len(subs) > 0; subs = subs[1:] {
		if last := len(subs) - 1; subs[0] == chosen() {
			subs[0], subs[last] = subs[last], subs[0]
		}
		subs[0].Leave(ctx)
		if several && chosen() == nil {
			retry.Sleep(ctx, sac.ChangeEvery)
		}
	}
}
