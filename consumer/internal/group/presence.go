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
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/sac"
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
	if len(names) == 1 && !stream.Plain {
		properties["super-stream"] = stream.Name
	}
	// A member on the roster may be at no partition's lock, while it starts or takes over.
	var slots []sac.Entry
	first, roster := stream.Partitions[0].Name, note.RosterOf(group, stream.Name)
	err := pool.AtLeader(ctx, first, conn.Consuming, func(a *conn.Attachment) (err error) {
		slots, _, err = readRoster(a.Context(), a, roster, 0)
		return err
	})
	if err != nil {
		return err
	}
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(visitWidth)
	for _, e := range slots {
		visits.Go(func() error {
			return joinAlone(ctx, pool, first, conn.LockProperties(roster.Session(int64(e.Session()))))
		})
	}
	for _, name := range names {
		visits.Go(func() error { return joinAlone(ctx, pool, name, properties) })
	}
	return visits.Wait()
}

// joinAlone joins a group as its active member and leaves again, or gives errOccupied.
func joinAlone(ctx context.Context, pool *conn.Pool, partition string, properties map[string]string) error {
	recovery := conn.Recovery{Pool: pool, Stream: partition, Role: conn.Locking}
	attachment, err := recovery.Attach(ctx, func(a *conn.Attachment) error { return awaitChoice(a, properties) })
	if err == nil {
		attachment.Release()
	}
	return err
}

func awaitChoice(a *conn.Attachment, properties map[string]string) error {
	ctx := a.Context()
	sub, chosen, err := a.RequestLock(ctx, properties)
	if conn.HasCode(err, wire.PreconditionFailed) {
		return errOccupied
	}
	if err != nil {
		return err
	}
	defer sub.Leave(context.WithoutCancel(ctx))
	select {
	case <-chosen:
		return nil
	case <-time.After(choiceWait):
		return errOccupied
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
