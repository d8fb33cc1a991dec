package pgoutbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// releaseTime bounds giving the lease back, which happens after the context has ended.
const releaseTime = time.Second

// Relay stores the outbox's messages in its stream and deletes their rows, until ctx
// ends; it then returns nil. Every instance of a service may run it: one is active,
// and the others stand by. It uses one of the pool's connections at a time.
//
// It waits out the database's and the broker's outages, and logs them. It returns an
// error if a table or the stream is missing, access is refused, or the broker cannot
// take a message. No row is deleted before the broker has confirmed its message.
func (o *Outbox) Relay(ctx context.Context, cluster *superstream.Cluster) error {
	if cluster == nil {
		return access.ErrNoCluster
	}
	pool := access.Pool(cluster)
	r := &relay{
		cursor: cursor{Outbox: o, owner: rand.Text()}, cluster: cluster, log: pool.Log().With("stream", o.cfg.Stream, "table", o.cfg.Table),
		backoff: retry.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second},
	}
	o.running.Store(r, nil)
	defer o.running.Delete(r)
	working, cancel := conn.Either(ctx, pool.Context())
	defer cancel()
	for pause := time.Duration(0); retry.Sleep(working, pause); {
		err := r.take(working)
		if err == nil {
			err = r.lead(working)
		}
		switch {
		case working.Err() != nil:
		case errors.Is(err, errReplaced):
			r.worked()
			r.health.Store(&health{})
			pause = o.cfg.Lease / 10
		case r.refusals.Final(err, errs.Retryable(err)):
			return fmt.Errorf("relay the outbox to %q: %w", o.cfg.Stream, err)
		default:
			r.health.Store(&health{trouble: err})
			r.log.Warn("the outbox relay will try again", "error", err)
			pause = r.backoff.Next()
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(working)
}

// relay is one call of Relay.
type relay struct {
	cursor
	cluster  *superstream.Cluster
	log      *slog.Logger
	backoff  retry.Backoff
	refusals errs.Refusals
	health   atomic.Pointer[health]
}

func (r *relay) worked() {
	r.backoff.Reset()
	r.refusals = errs.Refusals{Worked: true}
}

// lead relays until something fails, and then gives the lease back, since another
// relay may be better placed. Whoever leads next starts with the same batch.
func (r *relay) lead(ctx context.Context) error {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTime)
		defer cancel()
		_ = r.release(ctx) // Otherwise the lease runs out.
	}()
	for renamed := false; ; renamed = true {
		if err := r.publish(ctx, renamed); err != nil {
			return err
		}
	}
}

// publish relays under the row's producer name, and returns nil when that has changed.
// With unused, the name has just been given, so nobody can have sent the batch before.
func (r *relay) publish(ctx context.Context, unused bool) error {
	byKey, err := r.routesByKey(ctx)
	if err != nil {
		return err
	}
	cfg := engine.Config{Stream: r.cfg.Stream, Name: r.producer, BufferBytes: 2*batchBytes + 2*r.cfg.MaxMessageBytes}
	if byKey || r.byKey {
		cfg.Routing = r.routing()
	}
	horizon := func(ctx context.Context) (uint64, error) {
		last, err := r.horizon(ctx)
		if unused {
			last = 0
		}
		return last, err
	}
	p, err := engine.New[producer.SendError](ctx, r.cluster, cfg, engine.Options{Horizon: horizon})
	if errors.Is(err, superstream.ErrConfig) { // The name is in use, by a former relay in this process.
		return asOutage(err)
	}
	if err != nil {
		return err
	}
	defer func() {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		_ = p.Close(ended) // What is unconfirmed keeps its row and its sequence.
	}()
	var stored uint64
	for _, s := range p.Status() {
		stored = max(stored, s.Sequence)
	}
	r.log.Info("the outbox relay is active")
	active := &health{producer: p}
	for {
		if err := r.send(ctx, p); err != nil {
			return err
		}
		unused = unused && r.rows == 0
		if err := r.advance(ctx, int64(stored), byKey); err != nil {
			return err
		}
		r.worked()
		r.health.Store(active)
		if r.producer != cfg.Name {
			return nil
		}
		if err := r.idle(ctx); err != nil {
			return err
		}
	}
}

// routesByKey says how new batches are routed.
func (r *relay) routesByKey(ctx context.Context) (bool, error) {
	if r.cfg.HashKeys {
		return false, nil
	}
	stream, err := topology.Discover(ctx, r.cluster, r.cfg.Stream)
	if err != nil {
		return false, err
	}
	return topology.RoutesByKey(ctx, r.cluster, stream)
}

// routing sends each batch the way that it was listed for, since the broker knows a
// sequence only in the partition that it went to.
func (r *relay) routing() partition.Strategy {
	hash, bound := partition.Hash(), partition.BindingKey()
	return func(ctx context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
		if r.byKey {
			// A key without a binding has stopped the batch, so it has not been sent anywhere.
			if indexes, err := bound(ctx, msg, layout); !r.cfg.HashKeys || !errors.Is(err, partition.ErrUnroutable) {
				return indexes, err
			}
		}
		return hash(ctx, msg, layout)
	}
}

// send returns nil once the whole batch is confirmed. It sends nothing after a
// message that is refused, since a later sequence would hide that one for good.
func (r *relay) send(ctx context.Context, p *engine.Producer) error {
	if r.rows == 0 {
		return nil
	}
	batch, err := r.read(ctx)
	if err != nil {
		return err
	}
	for _, row := range batch {
		if row.format != format {
			return otherFormat(r.messages)
		}
		msg, err := decode(row.raw)
		if err != nil {
			return r.unsendable(row, err)
		}
		msg.Sequence = uint64(row.sequence)
		err = p.Send(ctx, &msg)
		if errors.Is(err, producer.ErrTooLarge) || errors.Is(err, producer.ErrInvalidMessage) || errors.Is(err, superstream.ErrUnsupported) {
			return r.unsendable(row, err)
		}
		if errors.Is(err, partition.ErrUnroutable) {
			return r.unsendable(row, fmt.Errorf("%w, or set pgoutbox.Config.HashKeys", err))
		}
		if errors.Is(err, errReplaced) {
			return errReplaced
		}
		if err != nil {
			return asOutage(err)
		}
	}
	if err := p.Flush(ctx); err != nil {
		return asOutage(err)
	}
	return nil
}

func (r *relay) unsendable(row row, cause error) error {
	return errs.Final(fmt.Errorf("the row with id %d in table %s cannot be sent, and later ones wait until it can or you delete it: %w", row.id, r.messages, cause))
}

// asOutage takes the kind off a producer's failure. A new producer finds out whether it lasts.
func asOutage(err error) error { return errs.Errorf(superstream.ErrUnavailable, "%v", err) }

// idle waits, if the batch is empty, until there is a message or the lease needs renewing.
func (r *relay) idle(ctx context.Context) error {
	for r.rows == 0 && time.Since(r.renewed) < r.cfg.Lease/3 {
		if !retry.Sleep(ctx, r.cfg.PollInterval) {
			return context.Cause(ctx)
		}
		if found, err := r.waiting(ctx); found || err != nil {
			return err
		}
	}
	return nil
}
