package chaos

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology/grow"
)

// memberPause is long enough for the broker to drop a member, and for another to take over.
const memberPause = 20 * time.Second

// workloadKinds are the faults that hit a workload's members and streams, in each of the trials.
func (c *chaos) workloadKinds() []fault.Kind {
	each := func(strike func(t *trial, ctx context.Context, partition uint8) error) func(context.Context, fault.Victim) error {
		return func(ctx context.Context, v fault.Victim) error {
			var all errgroup.Group
			for _, t := range c.trials {
				all.Go(func() error { return strike(t, ctx, uint8(v.Partition)) })
			}
			return all.Wait()
		}
	}
	return []fault.Kind{
		{Name: "kill-member", About: 3 * time.Second, Inflict: each((*trial).replaceOwner)},
		{Name: "pause-member", About: memberPause, Inflict: each((*trial).pauseOwner)},
		{Name: growSource, About: time.Second, Inflict: each(func(t *trial, ctx context.Context, _ uint8) error { return t.grow(ctx, 0) })},
		{Name: growOutput, About: time.Second, Inflict: each(func(t *trial, ctx context.Context, _ uint8) error { return t.grow(ctx, len(t.partitions)-1) })},
	}
}

const growSource, growOutput = "grow", "grow-output"

// replaceOwner kills a partition's owner, and starts a new member a second later.
func (t *trial) replaceOwner(ctx context.Context, partition uint8) error {
	owner, at := t.ownerOf(partition), time.Now().UnixNano()
	t.members[owner].murder()
	t.record(ledger.Event{Kind: ledger.Died, Member: owner, From: at, At: at})
	return errors.Join(rig.Sleep(ctx, time.Second), t.join(ctx))
}

func (t *trial) pauseOwner(ctx context.Context, partition uint8) error {
	owner, from := t.ownerOf(partition), time.Now().UnixNano()
	err := errors.Join(t.members[owner].Pause(true), rig.Sleep(ctx, memberPause))
	t.record(ledger.Event{Kind: ledger.Paused, Member: owner, From: from, At: time.Now().UnixNano()})
	return errors.Join(err, t.members[owner].Pause(false))
}

// grow adds a partition to one of the workload's streams.
func (t *trial) grow(ctx context.Context, stream int) error {
	t.partitions[stream]++
	return t.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		_, err := grow.Partitions(ctx, cluster, queue.Connection{URL: t.Broker.AMQPURL()}, t.streamSpec(stream))
		return err
	})
}

// restartSenders kills those that replay, and starts them again.
func (t *trial) restartSenders(ctx context.Context) (err error) {
	for i, sender := range t.workload.Senders {
		if sender.Replays && err == nil {
			t.senders[i].murder()
			t.senders[i], err = t.spawn(ctx, "producer", i)
		}
	}
	return err
}
