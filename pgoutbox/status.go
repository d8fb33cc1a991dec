package pgoutbox

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/outbox"
	"github.com/warren/warren/internal/pg"
	"github.com/warren/warren/superstream"
)

// maxCounted keeps a look at a large backlog cheap.
const maxCounted = 100_000

// Status is how far an outbox is behind. Its fields are:
//
//	Stream  string         the outbox's stream
//	Waiting int64          the committed messages that are not yet relayed, counted up to 100,000
//	Age     time.Duration  how long ago the oldest of those was added, or 0 if there is none
//	Active  bool           some relay, in any process, holds the lease
type Status = outbox.Status

// Status asks the database, whether or not this process relays.
func (o *Outbox) Status(ctx context.Context) (Status, error) {
	var (
		s       = Status{Stream: o.cfg.Stream}
		seconds float64
	)
	err := o.pool.QueryRow(ctx, `SELECT count(*), COALESCE(extract(epoch FROM clock_timestamp() - min(added)), 0)::float8,
			EXISTS (SELECT FROM `+o.relays+` WHERE stream = $1 AND expires > clock_timestamp())
		FROM (SELECT added FROM `+o.messages+` WHERE stream = $1 ORDER BY id LIMIT $2) oldest`, o.cfg.Stream, maxCounted).Scan(&s.Waiting, &seconds, &s.Active)
	s.Age = max(time.Duration(seconds*float64(time.Second)), 0)
	return s, pg.Explain(o.messages+" or "+o.relays, "look at the outbox", err)
}

// Ready returns nil if this outbox's [Outbox.Relay] is running, and is either standing by or
// connected to every partition. Otherwise it says why not. It touches neither the database nor
// the broker. Add works without a relay, so a service that is not ready can still take requests.
func (o *Outbox) Ready() error {
	err := errors.New("the outbox's relay is not running")
	o.running.Range(func(r, _ any) bool {
		err = r.(*relay).health.Load().check()
		return err != nil
	})
	return err
}

// health is what a relay has last said of itself. It is zero for one that stands by.
type health struct {
	trouble  error
	producer *engine.Producer // of an active relay
}

func (h *health) check() error {
	switch {
	case h == nil:
		return errs.Errorf(superstream.ErrUnavailable, "the outbox's relay is starting")
	case h.producer != nil:
		return h.producer.Ready()
	}
	return h.trouble
}
