package pgoutbox

import (
	"context"
	"hash/fnv"
	"math/rand/v2"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Add writes messages to the outbox in tx, in one round trip. They are relayed if
// and when tx commits. Each needs a key, and must have no Sequence.
//
// Add locks the messages' keys until tx ends, and so waits for any open transaction
// that has added one of them. That is what puts a key's messages in commit order. To
// hold the locks briefly and avoid deadlocks, call it once, as the last step of tx.
//
// If a message could never be sent, the error matches [producer.ErrTooLarge] or
// [producer.ErrInvalidMessage], none is added, and tx can go on.
func (o *Outbox) Add(ctx context.Context, tx pgx.Tx, messages ...superstream.Message) error {
	if tx == nil {
		return errs.Invalid("the transaction is nil: get one from the pool's Begin")
	}
	if len(messages) == 0 {
		return nil
	}
	encoded, locks := make([][]byte, len(messages)), make([]int64, len(messages))
	for i := range messages {
		raw, err := o.encode(&messages[i])
		if err != nil {
			return err
		}
		encoded[i], locks[i] = raw, o.lockOf(messages[i].Key)
	}
	slices.Sort(locks)

	// A lock outlasts the commit, and the ids are drawn under it. So the ids of one key
	// rise in commit order, and whoever sees a row also sees that key's earlier ones.
	var b pgx.Batch
	b.Queue(`SELECT count(pg_advisory_xact_lock(k)) FROM unnest($1::bigint[]) k`, slices.Compact(locks))
	b.Queue(`INSERT INTO `+o.messages+` (token, format, stream, message)
		SELECT $1, $2, $3, message FROM unnest($4::bytea[]) WITH ORDINALITY m (message, n) ORDER BY n`, rand.Int64(), format, o.cfg.Stream, encoded)
	return pg.Explain(o.messages, "add to the outbox", tx.SendBatch(ctx, &b).Close())
}

// encode gives a message as the broker will store it.
func (o *Outbox) encode(msg *superstream.Message) ([]byte, error) {
	switch {
	case !msg.Keyed():
		return nil, errs.Errorf(producer.ErrInvalidMessage, "the message has no key, and without one a resend could go to another partition: give it a Key, a random one if its order does not matter")
	case msg.Sequence != 0:
		return nil, errs.Errorf(producer.ErrInvalidMessage, "the message has a Sequence, and the relay gives its own: leave it 0")
	case len(msg.FilterValue) > wire.MaxName:
		return nil, errs.Errorf(producer.ErrInvalidMessage, "the filter value has %d bytes: use at most %d", len(msg.FilterValue), wire.MaxName)
	}
	d, err := superstream.NewDelivery("", 0, *msg)
	if err == nil {
		_, err = decode(d.Raw)
	}
	switch {
	case err != nil:
		return nil, errs.Errorf(producer.ErrInvalidMessage, "%w", err)
	case len(d.Raw) > o.cfg.MaxMessageBytes:
		return nil, errs.Errorf(producer.ErrTooLarge, "the message has %d bytes, and the outbox takes %d: split it, or raise both the broker's stream.frame_max and pgoutbox.Config.MaxMessageBytes", len(d.Raw), o.cfg.MaxMessageBytes)
	}
	return d.Raw, nil
}

// lockOf is a key's advisory lock. It is part of the format, since all writers must agree on it.
func (o *Outbox) lockOf(key string) int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(o.cfg.Stream + "\x00" + key)) // It cannot fail.
	return int64(h.Sum64())
}
