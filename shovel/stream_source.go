package shovel

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// maxGroupDrain is the longest drain timeout that a consumer in a group takes.
const maxGroupDrain = 45 * time.Second

// readStream is the source of a definition with src-super-stream. Its handler
// does not wait for confirms; a commit does, for the offsets that it covers.
func (sh *Shovel) readStream(ctx context.Context, s *session) error {
	left := sh.remaining()
	if left == 0 {
		return nil
	}
	cluster, err := s.connectStream(ctx, sh.cluster(sh.def.SrcURI, "source"), "source", func(s *Status, url string) { s.SrcURI = url })
	if err != nil {
		return err
	}
	defer cluster.close()
	if _, err := topology.Discover(ctx, cluster.Cluster, sh.def.SrcSuperStream); err != nil {
		return err
	}
	unsettled := newOffsets(cmp.Or(sh.def.SrcPrefetchCount, defaultPrefetch))
	c, err := consumer.New(cluster.Cluster, sh.consumerConfig(left, unsettled))
	if err != nil {
		return finalError{err}
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	s.track.enter(Running, nil)
	cluster.watch(watching, s.track, func() bool {
		return !slices.ContainsFunc(c.Status(), func(p consumer.PartitionStatus) bool { return !p.Connected })
	})

	move := func(ctx context.Context, d *superstream.Delivery) error {
		partition, offset := d.Partition, d.Offset
		if err := unsettled.add(ctx, s.stopped, partition, offset); err != nil {
			return err
		}
		settle := sync.OnceFunc(func() { unsettled.remove(partition, offset) })
		err := s.move(ctx, parcel{stream: d}, func(letGo bool) {
			if letGo {
				settle()
			} else {
				unsettled.abandon()
			}
		})
		if err != nil {
			settle() // The consumer does not commit a message whose handler failed.
		}
		return err
	}
	err = c.Run(ctx, func(ctx context.Context, d *superstream.Delivery) error {
		err := move(ctx, d)
		if err == nil || badMessage(err) || (ctx.Err() != nil && !s.abandoned.Load()) {
			return err
		}
		// The message is not at fault, so no failure policy may skip it. This kind of
		// error stops a consumer whatever its policy.
		s.end(err)
		return errs.Errorf(ErrConfig, "%w", err)
	})
	if err != nil {
		return err
	}
	return s.awaitTransit(ctx)
}

func (sh *Shovel) consumerConfig(left int64, unsettled *offsets) consumer.Config {
	cfg := consumer.Config{
		Stream: sh.def.SrcSuperStream, Group: cmp.Or(sh.def.SrcConsumerName, sh.brokerName),
		StopAtEnd: sh.def.SrcDeleteAfter == QueueLength, MaxMessages: max(left, 0), DrainTimeout: min(sh.opts.DrainTimeout, maxGroupDrain),
	}
	call(sh.opts.Consumer, &cfg)
	user := cfg.BeforeCommit
	cfg.ReuseBuffers, cfg.ManualCommit = false, false // A held message keeps its body.
	cfg.BeforeCommit = func(ctx context.Context, partition string, offset int64) error {
		if err := unsettled.wait(ctx, partition, offset); err != nil || user == nil {
			return err
		}
		return user(ctx, partition, offset)
	}
	return cfg
}

// offsets are the messages that a stream source has handed on and may not yet
// commit. There are at most cap(room) of them.
type offsets struct {
	room chan struct{}

	mu        sync.Mutex
	open      map[string][]int64 // sorted
	abandoned bool               // one will never be removed
	changed   chan struct{}      // if not nil, closed at the next change
}

func newOffsets(limit int) *offsets {
	return &offsets{room: make(chan struct{}, limit), open: map[string][]int64{}}
}

func (o *offsets) add(ctx context.Context, stopped <-chan struct{}, partition string, offset int64) error {
	select {
	case o.room <- struct{}{}:
	default:
		select {
		case o.room <- struct{}{}:
		case <-stopped:
			return errSessionEnded
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	i, _ := slices.BinarySearch(o.open[partition], offset)
	o.open[partition] = slices.Insert(o.open[partition], i, offset)
	return nil
}

func (o *offsets) remove(partition string, offset int64) {
	o.change(func() {
		if i, _ := slices.BinarySearch(o.open[partition], offset); i == 0 {
			o.open[partition] = o.open[partition][1:]
		} else {
			o.open[partition] = slices.Delete(o.open[partition], i, i+1)
		}
	})
	<-o.room
}

func (o *offsets) abandon() { o.change(func() { o.abandoned = true }) }

func (o *offsets) change(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f()
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}

// wait returns nil once nothing up to offset is open.
func (o *offsets) wait(ctx context.Context, partition string, offset int64) error {
	for {
		o.mu.Lock()
		open, abandoned := o.open[partition], o.abandoned
		settled := len(open) == 0 || open[0] > offset
		if o.changed == nil {
			o.changed = make(chan struct{})
		}
		changed := o.changed
		o.mu.Unlock()
		switch {
		case settled:
			return nil
		case abandoned:
			return errSessionEnded
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
