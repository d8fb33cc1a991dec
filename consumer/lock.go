package consumer

import (
	"context"
	"sync"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
)

// lockProperties make a subscription a member of the broker's group of that name.
func lockProperties(name string) map[string]string {
	return map[string]string{"single-active-consumer": "true", "name": name}
}

// turnProperties are those of the lock under which a group's members take turns.
func turnProperties(group string) map[string]string { return lockProperties(note.Name("turn", group)) }

// requestLock joins as a member that has nothing to hand over, and so answers every update
// at once. The channel closes when the broker first chooses it.
func requestLock(ctx context.Context, l *conn.Lease, properties map[string]string) (*conn.Subscription, <-chan struct{}, error) {
	chosen := make(chan struct{})
	choose := sync.OnceFunc(func() { close(chosen) })
	sub, err := l.Subscribe(ctx, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{
		Update: func(sub *conn.Subscription, correlation uint32, active bool) {
			sub.Answer(correlation)
			if active {
				choose()
			}
		},
	})
	return sub, chosen, err
}
