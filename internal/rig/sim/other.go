package sim

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// otherCommitEvery is the official client's default.
const otherCommitEvery = 5 * time.Second

// other is another client's member. It subscribes to every partition's lock and goes by the
// broker alone: it starts when it is chosen, and commits before it steps down. It knows of no
// heartbeat or claim, and does not recover from faults.
type other struct {
	*workload.Process
	cluster *superstream.Cluster
	stream  string
}

func (w *world) runOther(ctx context.Context, p *workload.Process) error {
	cluster, err := superstream.Connect(context.WithoutCancel(ctx), p.Config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	o := other{p, cluster, w.spec.Stream}
	var all errgroup.Group
	for i := range w.Partitions {
		all.Go(func() error { return o.serve(ctx, fmt.Sprint(o.stream, "-", i)) })
	}
	return all.Wait()
}

func (o other) serve(ctx context.Context, partition string) error {
	life := context.WithoutCancel(ctx)
	recovery := conn.Recovery{Pool: access.Pool(o.cluster), Stream: partition, Role: conn.Locking}
	a, err := recovery.Attach(life, func(*conn.Attachment) error { return nil })
	if err != nil {
		return err
	}
	defer a.Release()
	type update struct {
		correlation uint32
		active      bool
	}
	updates, properties := make(chan update, 64), conn.LockProperties(workload.Group)
	properties["super-stream"] = o.stream
	sub, err := a.Subscribe(life, wire.OffsetSpec{Type: wire.OffsetNext}, properties, conn.Sink{
		Update: func(_ *conn.Subscription, correlation uint32, active bool) { updates <- update{correlation, active} },
	})
	if err != nil {
		return err
	}
	defer sub.Leave(life)
	for stop := func() error { return nil }; ; {
		select {
		case <-ctx.Done():
			return stop()
		case u := <-updates:
			if err := stop(); err != nil {
				return err
			}
			sub.Answer(u.correlation)
			if stop = func() error { return nil }; u.active {
				stop = o.own(life, a)
			}
		}
	}
}

// own handles a partition until stop is called.
func (o other) own(ctx context.Context, a *conn.Attachment) (stop func() error) {
	partition := a.Stream()
	running, cancel := context.WithCancel(ctx)
	var term errgroup.Group
	term.Go(func() error {
		stored, found, err := a.QueryOffset(ctx, workload.Group, partition)
		if err != nil {
			return err
		}
		if !found {
			stored = -1
		}
		o.Note(partition, ledger.Event{Kind: ledger.Assigned})
		defer o.Note(partition, ledger.Event{Kind: ledger.Revoked})
		c, err := consumer.New(o.cluster, consumer.Config{Stream: partition, Start: consumer.AtOffset(stored + 1)})
		if err != nil {
			return err
		}
		handled := make(chan int64)
		var reader errgroup.Group
		reader.Go(func() error {
			defer close(handled)
			return c.Run(running, func(_ context.Context, d *superstream.Delivery) error {
				o.NoteCall(partition, d.Body, ledger.Event{Kind: ledger.Handled, Value: d.Offset})
				handled <- d.Offset
				return nil
			})
		})
		commits := time.NewTicker(otherCommitEvery)
		defer commits.Stop()
		for last, more := stored, true; more && err == nil; {
			select {
			case offset, ok := <-handled:
				if more = ok; ok {
					last = offset
					continue
				}
			case <-commits.C:
			}
			if last > stored {
				stored, err = last, a.StoreOffset(ctx, workload.Group, partition, last)
			}
		}
		cancel()
		for range handled { // Only after a failed commit is there any.
		}
		if err != nil {
			return err
		}
		return reader.Wait()
	})
	return func() error { cancel(); return term.Wait() }
}
