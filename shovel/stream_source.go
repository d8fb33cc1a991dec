package shovel

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// maxGroupDrain is the longest drain timeout that a consumer in a group takes.
const maxGroupDrain = 45 * time.Second

// readStream is the source of a definition with src-super-stream. A message is done
// when the destination has settled it, which the handler does not wait for.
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
	source, err := topology.Discover(ctx, cluster.Cluster, sh.def.SrcSuperStream)
	if err != nil {
		return err
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	begin := func(status func() []consumer.PartitionStatus) {
		s.track.enter(Running, nil)
		cluster.watch(watching, s.track, func() bool {
			return !slices.ContainsFunc(status(), func(p consumer.PartitionStatus) bool { return !p.Connected })
		})
	}
	cfg, prefetch := sh.consumerConfig(left), make(chan struct{}, cmp.Or(sh.def.SrcPrefetchCount, defaultPrefetch))
	if d, ok := s.dest.(*streamDestination); ok && d.storesOnce(source) {
		if d.router != nil {
			if err := d.router.findPlacedFrom(ctx, cluster.Cluster, source, cfg.Group); err != nil {
				return err
			}
		}
		p, err := pipeline.New(cluster.Cluster, d.pipelineConfig(cfg, prefetch))
		if err != nil {
			return finalError{err}
		}
		begin(p.Status)
		return p.Run(ctx, d.forward)
	}

	c, err := consumer.New(cluster.Cluster, cfg)
	if err != nil {
		return finalError{err}
	}
	begin(c.Status)
	err = c.RunDeferred(ctx, func(ctx context.Context, d *superstream.Delivery, done func(error)) error {
		err := s.moveWithin(ctx, prefetch, d, done)
		if err == nil || badMessage(err) || (ctx.Err() != nil && !s.abandoned.Load()) {
			return err
		}
		s.end(err)
		return notAtFault(err)
	})
	if err != nil {
		return err
	}
	return s.awaitTransit(ctx)
}

// notAtFault keeps any failure policy from skipping a message for err. This kind of
// error stops a consumer, whatever its policy.
func notAtFault(err error) error { return errs.Errorf(ErrConfig, "%w", err) }

// moveWithin moves a message once prefetch has room, which it holds until it is settled.
func (s *session) moveWithin(ctx context.Context, prefetch chan struct{}, d *superstream.Delivery, done func(error)) error {
	select {
	case prefetch <- struct{}{}:
	case <-s.stopped:
		return errSessionEnded
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	free := sync.OnceFunc(func() { <-prefetch })
	err := s.move(ctx, parcel{stream: d}, func(letGo bool) {
		free()
		if letGo {
			done(nil)
		} else {
			done(notAtFault(errSessionEnded))
		}
	})
	if err != nil {
		free()
	}
	return err
}

func (sh *Shovel) consumerConfig(left int64) consumer.Config {
	cfg := consumer.Config{
		Stream: sh.def.SrcSuperStream, Group: cmp.Or(sh.def.SrcConsumerName, sh.brokerName), KeyFrom: sh.def.SrcKey,
		StopAtEnd: sh.def.SrcDeleteAfter == QueueLength, MaxMessages: max(left, 0), DrainTimeout: min(sh.opts.DrainTimeout, maxGroupDrain),
	}
	call(sh.opts.Consumer, &cfg)
	cfg.ManualCommit, cfg.Concurrency = false, 0 // The handler does not wait, so one is enough.
	return cfg
}
