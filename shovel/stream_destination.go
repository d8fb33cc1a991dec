package shovel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// A streamDestination writes through a producer. A message that the producer
// gives up on ends the session.
type streamDestination struct {
	*session
	key KeyFunc
	// ownKey keeps the key of a message that comes from a stream.
	ownKey bool
	router *router // nil if the producer has a routing of the user's
	stamp  *stamp
	stored *storedIDs // nil without deduplication

	cluster  *streamEnd
	config   producer.Config
	producer *producer.Producer
}

func (d *streamDestination) connect(ctx context.Context, s *session, cluster superstream.Config, cfg producer.Config, routing string) (err error) {
	d.session = s
	d.cluster, err = s.connectStream(ctx, cluster, "destination", func(s *Status, url string) { s.DestURI = url })
	if err != nil {
		return fmt.Errorf("destination: %w", err)
	}
	if cfg.DeliveryTimeout == 0 {
		cfg.DeliveryTimeout = -1 // The source keeps the message for as long as it takes.
	}
	if cfg.Routing == nil {
		d.router, err = newRouter(ctx, d.cluster.Cluster, cfg.Stream, routing)
		cfg.Routing = d.router.route
	}
	d.config = cfg
	if err == nil {
		d.producer, err = producer.New(ctx, d.cluster.Cluster, cfg)
	}
	if err != nil {
		d.cluster.close()
		return fmt.Errorf("destination: %w", err)
	}
	d.cluster.watch(ctx, s.track, func() bool {
		return !slices.ContainsFunc(d.producer.Status(), func(p producer.PartitionStatus) bool { return !p.Connected })
	})
	return nil
}

func (d *streamDestination) send(ctx context.Context, p parcel, done func(outcome)) error {
	ctx, msg, err := d.message(ctx, p)
	if err != nil {
		return &queue.BadMessageError{Err: err}
	}
	var id string
	if d.stored != nil {
		var stored bool
		if id, stored, err = d.stored.check(ctx, d.cluster.Cluster, p.queue); err != nil {
			return err
		} else if stored {
			done(duplicate)
			return nil
		}
		msg.Properties.Annotations[queueAnnotation] = p.queue.Queue
	}
	confirming := d.mode == OnConfirm
	err = d.producer.SendAsync(ctx, msg, func(r producer.Result) {
		result := moved
		if r.Err != nil {
			result = abandoned
			d.end(fmt.Errorf("destination: %w", r.Err))
		}
		if confirming {
			done(result)
		}
	})
	switch {
	case errors.Is(err, producer.ErrTooLarge), errors.Is(err, producer.ErrInvalidMessage), errors.Is(err, partition.ErrUnroutable):
		return &queue.BadMessageError{Err: err}
	case err != nil:
		return fmt.Errorf("destination: %w", err)
	case d.stored != nil:
		d.stored.add(p.queue.Queue, id)
	}
	if !confirming {
		done(moved)
	}
	return nil
}

// message also gives the context in which to send it.
func (d *streamDestination) message(ctx context.Context, p parcel) (_ context.Context, msg superstream.Message, err error) {
	if p.queue != nil {
		m := p.queue.Message
		d.stamp.apply(&m)
		msg = toStream(&m)
		msg.Key, err = d.key(unwrapped(p.queue))
		msg.HasKey = true
		return ctx, msg, err
	}
	if msg, err = p.stream.Message(); err != nil {
		return ctx, msg, err
	}
	var from origin
	if d.router != nil {
		from.unplaced = p.stream.Offset < d.router.placedFrom[p.stream.Partition]
		if d.ownKey && !from.unplaced {
			from.partition = p.stream.Partition
		}
		if d.router.byKey || !msg.Keyed() {
			ctx = context.WithValue(ctx, originKey{}, from)
		}
	}
	if !d.ownKey || !msg.Keyed() && from.partition == "" {
		view := queue.Delivery{}
		view.Message, err = toQueue(p.stream)
		if err != nil {
			return ctx, msg, err
		}
		msg.Key, err = d.key(unwrapped(&view))
		msg.HasKey = true
	}
	if d.stamp != nil {
		var props superstream.Properties
		set(&props, msg.Properties)
		props.Annotations, msg.Properties = d.stamp.headers(props.Annotations), &props
	}
	return ctx, msg, err
}

func (d *streamDestination) close(ctx context.Context) error {
	defer d.cluster.close()
	return d.producer.Close(ctx)
}
