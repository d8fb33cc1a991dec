package pgoffsets

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

const (
	// tries is how often a batch meets the database's trouble in quick succession,
	// as deadlocks need, before the consumer is told of an outage.
	tries      = 5
	firstPause = 20 * time.Millisecond
	// rollbackTime bounds a rollback after the handler's context has ended.
	rollbackTime = 500 * time.Millisecond
)

// Handler returns a handler for [consumer.Consumer.RunBatch], whose consumer
// must have this store as its Store. It calls handle in a transaction that also
// stores the batch's last offset, and commits if handle returns nil. handle
// must not end the transaction, and gets no message that has taken effect.
//
// A deadlock, a serialization failure or a lost database connection is an
// outage: it is tried again for as long as it lasts. So handle can see a
// message more than once; only its writes through tx happen exactly once.
func (s *Store) Handler(handle func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error) consumer.BatchHandler {
	return func(ctx context.Context, batch []superstream.Delivery) error {
		c := s.claimIn(ctx, batch[0].Partition)
		if c == nil {
			return errs.Invalid("the handler is from a pgoffsets.Store that the consumer does not use: set consumer.Config.Store to it")
		}
		backoff := retry.Backoff{First: firstPause, Max: time.Second}
		for try := 1; ; try++ {
			again, err := s.transact(ctx, c, batch, handle)
			if !again {
				return err
			}
			if try == tries || !backoff.Wait(ctx) {
				return consumer.Outage(err)
			}
		}
	}
}

// transact reports whether its error is the database's passing trouble.
func (s *Store) transact(ctx context.Context, c *claim, batch []superstream.Delivery, handle func(context.Context, pgx.Tx, []superstream.Delivery) error) (again bool, err error) {
	held, err := s.pool.Acquire(ctx)
	if err != nil {
		return true, err
	}
	defer held.Release()
	tx, err := held.BeginTx(ctx, s.txOptions)
	if err != nil {
		return true, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTime)
		defer cancel()
		_ = tx.Rollback(ctx) // It does nothing after a commit, and closes the connection if it fails.
	}()

	last := batch[len(batch)-1].Offset
	done, err := s.advance(ctx, tx, c, last)
	if err != nil {
		return !errors.Is(err, consumer.ErrOwnershipLost), err
	}
	// A commit whose answer was lost may have gone through.
	for len(batch) > 0 && batch[0].Offset <= done {
		batch = batch[1:]
	}
	if len(batch) > 0 {
		err = handle(ctx, tx, batch)
	}
	if err == nil {
		err = tx.Commit(ctx)
	}
	if err != nil {
		// pgx also closes the connection for a deadline that the handler set itself.
		timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
		return held.Conn().IsClosed() && !timedOut || passing(code(err)), err
	}
	c.keep(last)
	return false, nil
}

// advance locks the claim's row and moves its offset, in one round trip. It
// returns the offset that was there. After an error tx must be rolled back.
//
// It finds the row as an upsert does, which reads nothing that a serializable
// transaction has to track, so partitions cannot conflict on the table.
func (s *Store) advance(ctx context.Context, tx pgx.Tx, c *claim, offset int64) (before int64, err error) {
	var (
		b      pgx.Batch
		fence  int64
		stored *int64
		saved  = c.saved.Load()
		upsert = `INSERT INTO ` + s.table + ` AS o (group_name, partition_name, fence, format) VALUES ($1, $2, 0, $3)
			ON CONFLICT (group_name, partition_name) DO UPDATE SET last_offset = GREATEST(o.last_offset, $4)`
	)
	b.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, s.idleMS)
	b.Queue(upsert+` RETURNING fence, last_offset`, c.group, c.partition, format, nil).
		QueryRow(func(row pgx.Row) error { return row.Scan(&fence, &stored) })
	b.Queue(upsert, c.group, c.partition, format, offset)
	err = tx.SendBatch(ctx, &b).Close()
	before = math.MinInt64
	if stored != nil {
		before = *stored
	}
	switch {
	case err != nil:
	case fence != c.fence:
		err = c.lost()
	case before < saved:
		err = errs.Errorf(consumer.ErrOwnershipLost, "PostgreSQL has lost transactions that it had committed, up to offset %d of partition %q: it is read again from the offset that is stored", saved, c.partition)
	}
	return before, err
}

const undefinedTable = "42P01"

func code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// passing reports whether an SQLSTATE blames the moment, and not the data:
// the connection, a rollback, resources, a lock, or a server that is stopping,
// starting, or has become a standby.
func passing(code string) bool {
	for _, prefix := range []string{"08", "40", "53", "55P03", "57P0", "25P03", "25006"} {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}

// transient reports whether a statement of the store's own may succeed later.
func transient(err error) bool {
	if code := code(err); code != "" {
		return passing(code)
	}
	_, network := errors.AsType[net.Error](err)
	return network || pgconn.SafeToRetry(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}
