package pgoutbox

import (
	"context"
	"database/sql"
	"encoding/base64"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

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
		return errNoTransaction
	}
	return o.add(ctx, messages, func(locks []int64, encoded [][]byte) error {
		var b pgx.Batch
		b.Queue(lockKeys(`$1::bigint[]`), locks)
		b.Queue(o.insert(`$4::bytea[]`, `message`), rand.Int64(), format, o.cfg.Stream, encoded)
		return tx.SendBatch(ctx, &b).Close()
	})
}

// AddSQL is [Outbox.Add] for a transaction of database/sql, in two round trips.
func (o *Outbox) AddSQL(ctx context.Context, tx *sql.Tx, messages ...superstream.Message) error {
	if tx == nil {
		return errNoTransaction
	}
	// Drivers differ on arrays, so these go as text.
	return o.add(ctx, messages, func(locks []int64, encoded [][]byte) error {
		numbers := joined(locks, func(lock int64) string { return strconv.FormatInt(lock, 10) })
		if _, err := tx.ExecContext(ctx, lockKeys(`string_to_array($1::text, ',')::bigint[]`), numbers); err != nil {
			return err
		}
		insert := o.insert(`string_to_array($4::text, ',')`, `decode(message, 'base64')`)
		_, err := tx.ExecContext(ctx, insert, rand.Int64(), format, o.cfg.Stream, joined(encoded, base64.StdEncoding.EncodeToString))
		return err
	})
}

var errNoTransaction = errs.Invalid("the transaction is nil: begin one first")

func joined[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
}

// lockKeys is SQL that comes before insert. A lock outlasts the commit, and the ids are drawn under it.
// So the ids of one key rise in commit order, and whoever sees a row also sees that key's earlier ones.
func lockKeys(array string) string {
	return `SELECT count(pg_advisory_xact_lock(k)) FROM unnest(` + array + `) k`
}

func (o *Outbox) insert(array, message string) string {
	return `INSERT INTO ` + o.messages + ` (token, format, stream, message)
		SELECT $1, $2, $3, ` + message + ` FROM unnest(` + array + `) WITH ORDINALITY m (message, n) ORDER BY n`
}

// add gives write the messages' locks in their order, and their rows.
func (o *Outbox) add(ctx context.Context, messages []superstream.Message, write func(locks []int64, encoded [][]byte) error) (err error) {
	if len(messages) == 0 {
		return nil
	}
	var afters []func(producer.Result)
	defer func() {
		for _, after := range afters {
			after(producer.Result{Err: err})
		}
	}()
	encoded, locks := make([][]byte, len(messages)), make([]int64, len(messages))
	for i, msg := range messages {
		for _, middleware := range o.cfg.Middleware {
			after, err := middleware(ctx, &msg)
			if err != nil {
				return err
			}
			if after != nil {
				afters = append(afters, after)
			}
		}
		if encoded[i], err = o.encode(&msg); err != nil {
			return err
		}
		locks[i] = o.lockOf(msg.Key)
	}
	slices.Sort(locks)
	return pg.Explain(o.messages, "add to the outbox", write(slices.Compact(locks), encoded))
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
