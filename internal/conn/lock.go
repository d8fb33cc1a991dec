package conn

import (
	"context"
	"sync"

	"github.com/warren/warren/internal/wire"
)

// LockProperties make a subscription a member of the broker's group of that name.
func LockProperties(name string) map[string]string {
	return map[string]string{"single-active-consumer": "true", "name": name}
}

// RequestLock joins as a member that has nothing to hand over, and so answers every update
// at once. The channel closes when the broker first chooses it.
func (a *Attachment) RequestLock(ctx context.Context, properties map[string]string) (*Subscription, <-chan struct{}, error) {
	chosen := make(chan struct{})
	choose := sync.OnceFunc(func() { close(chosen) })
	sub, err := a.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, Sink{
		Update: func(sub *Subscription, correlation uint32, active bool) {
			sub.Answer(correlation)
			if active {
				choose()
			}
		},
	})
	return sub, chosen, err
}
