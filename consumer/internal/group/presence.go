package group

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/topology"
)

// choiceWait is how long the broker gets to tell a subscriber that it is the active
// one. It sends that as it answers the subscription.
const choiceWait = 2 * time.Second

// visitWidth is how many partitions are joined at once.
const visitWidth = 32

var errOccupied = errors.New("the group has a member")

var process = sync.OnceValue(func() string {
	host, _ := os.Hostname() // The label is still of use without it.
	return fmt.Sprintf("%s/%d", host, os.Getpid())
})

// memberName is how an operator's listings show this process.
func memberName(pool *conn.Pool) string { return pool.Name() + "@" + process() }

// HasMembers reports whether any client is in a group on any partition of a stream.
func HasMembers(ctx context.Context, pool *conn.Pool, stream topology.Stream, group string) (bool, error) {
	err := checkVacant(ctx, pool, stream, group)
	if errors.Is(err, errOccupied) {
		return true, nil
	}
	return false, err
}

// checkVacant joins the group in every partition, and gives errOccupied if it is not alone.
//
// Where there are several partitions, one more member would change whom the broker
// chooses. So they are joined as plain streams, which the broker either refuses beside
// a super stream's members, or puts last in line.
func checkVacant(ctx context.Context, pool *conn.Pool, stream topology.Stream, group string) error {
	names := slices.Compact(slices.Sorted(slices.Values(stream.Names())))
	properties := conn.LockProperties(group)
	if len(names) > 1 {
		// A member that has the turn may have left every partition. None joins while this has it.
		leave, err := joinAlone(ctx, pool, stream.Partitions[0].Name, turnProperties(group))
		if err != nil {
			return err
		}
		defer leave()
	} else if !stream.Plain {
		properties["super-stream"] = stream.Name
	}
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(visitWidth)
	for _, name := range names {
		visits.Go(func() error {
			leave, err := joinAlone(ctx, pool, name, properties)
			if err == nil {
				leave()
			}
			return err
		})
	}
	return visits.Wait()
}

// joinAlone joins a group as its active member, or gives errOccupied.
func joinAlone(ctx context.Context, pool *conn.Pool, partition string, properties map[string]string) (leave func(), err error) {
	var sub *conn.Subscription
	recovery := conn.Recovery{Pool: pool, Stream: partition, Role: conn.Locking}
	attachment, err := recovery.Attach(ctx, func(a *conn.Attachment) (err error) {
		sub, err = awaitChoice(a, properties)
		return err
	})
	if err != nil {
		return nil, err
	}
	return func() {
		sub.Leave(context.WithoutCancel(ctx))
		attachment.Release()
	}, nil
}

func awaitChoice(a *conn.Attachment, properties map[string]string) (*conn.Subscription, error) {
	ctx := a.Context()
	sub, chosen, err := a.RequestLock(ctx, properties)
	if conn.HasCode(err, wire.PreconditionFailed) {
		return nil, errOccupied
	}
	if err != nil {
		return nil, err
	}
	select {
	case <-chosen:
		return sub, nil
	case <-time.After(choiceWait):
		err = errOccupied
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	sub.Leave(ctx)
	return nil, err
}
