package pgoffsets

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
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

// Handler returns a handler for [consumer.Consumer.RunBatch] or
// [consumer.Consumer.RunSink], whose consumer must have this store as its Store. It
// calls handle in a transaction that also stores the last offset of each of the
// batch's partitions, and commits if handle returns nil. handle must not end the
// transaction, and gets no message that has taken effect.
//
// What passes by itself, such as a deadlock, a timeout in the database or a lost connection,
// is an outage: it is tried again for as long as it lasts. So handle can see a
// message more than once; only its writes through tx happen exactly once.
func (s *Store) Handler(handle func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error) consumer.BatchHandler {
	return func(ctx context.Context, batch []superstream.Delivery) error {
		steps, err := s.stepsOf(ctx, batch)
		if err != nil {
			return err
		}
		backoff := retry.Backoff{First: firstPause, Max: time.Second}
		for try := 1; ; try++ {
			again, err := s.transact(ctx, steps, batch, handle)
			if !again {
				return err
			}
			if try == tries || !backoff.Wait(ctx) {
				return consumer.Outage(err)
			}
		}
	}
}

// step is what a transaction does to one partition's row.
type step struct {
	*token
	first, to int64 // the offsets of the partition's messages in the batch
	from      int64 // the offset that advance found there
}

// find gives a partition's place among steps, which are in order of name.
func find(steps []step, partition string) (at int, found bool) {
	return slices.BinarySearchFunc(steps, partition, func(s step, name string) int { return strings.Compare(s.partition, name) })
}

// stepsOf lists a batch's partitions by name, so that all transactions lock their rows in one order.
func (s *Store) stepsOf(ctx context.Context, batch []superstream.Delivery) (steps []step, err error) {
	for i := range batch {
		d := &batch[i]
		at, found := find(steps, d.Partition)
		if !found {
			c := s.tokenIn(consumer.PartitionContext(ctx, d.Partition), d.Partition)
			if c == nil {
				return nil, errs.Invalid("the handler is from a pgoffsets.Store that the consumer does not use: set consumer.Config.Store to it")
			}
			steps = slices.Insert(steps, at, step{token: c, first: d.Offset})
		}
		steps[at].first, steps[at].to = min(steps[at].first, d.Offset), max(steps[at].to, d.Offset)
	}
	return steps, nil
}

// pending leaves out what has taken effect, as it has if the answer to a commit was lost.
func pending(batch []superstream.Delivery, steps []step) []superstream.Delivery {
	if !slices.ContainsFunc(steps, func(s step) bool { return s.first <= s.from }) {
		return batch
	}
	return slices.DeleteFunc(slices.Clone(batch), func(d superstream.Delivery) bool {
		at, _ := find(steps, d.Partition)
		return d.Offset <= steps[at].from
	})
}

// transact reports whether its error is the database's passing trouble.
func (s *Store) transact(ctx context.Context, steps []step, batch []superstream.Delivery, handle func(context.Context, pgx.Tx, []superstream.Delivery) error) (again bool, err error) {
	held, err := s.pool.Acquire(ctx)
	if err != nil {
		return true, err
	}
	defer held.Release()
	again, err = s.transactOn(ctx, held.Conn(), steps, batch, handle)
	if pg.Unencodable(err) { // The statement may have been prepared before a column was widened.
		if err := held.Conn().DeallocateAll(ctx); err != nil {
			return true, err
		}
		again, err = s.transactOn(ctx, held.Conn(), steps, batch, handle)
	}
	pg.LeaveStandby(s.pool, err)
	return again, err
}

func (s *Store) transactOn(ctx context.Context, conn *pgx.Conn, steps []step, batch []superstream.Delivery, handle func(context.Context, pgx.Tx, []superstream.Delivery) error) (again bool, err error) {
	tx, err := conn.BeginTx(ctx, s.txOptions)
	if err != nil {
		return true, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTime)
		defer cancel()
		_ = tx.Rollback(ctx) // It does nothing after a commit, and closes the connection if it fails.
	}()

	if err := s.advance(ctx, tx, steps); err != nil {
		return !errors.Is(err, consumer.ErrOwnershipLost), err
	}
	batch = pending(batch, steps)
	if len(batch) > 0 {
		err = handle(ctx, tx, batch)
	}
	if err == nil {
		err = tx.Commit(ctx)
	}
	if err != nil {
		// pgx also closes the connection for a deadline that the handler set itself.
		timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
		return conn.IsClosed() && !timedOut || pg.Passing(err), err
	}
	for _, step := range steps {
		step.keep(step.to)
	}
	return false, nil
}

// advance locks the steps' rows and moves their offsets, in one round trip. It notes
// the offsets that were there. After an error tx must be rolled back.
//
// It finds a row as an upsert does, which reads nothing that a serializable
// transaction has to track, so partitions cannot conflict on the table.
func (s *Store) advance(ctx context.Context, tx pgx.Tx, steps []step) error {
	upsert := `INSERT INTO ` + s.table + ` AS o (group_name, partition_name, fence, format) VALUES ($1, $2, 0, $3)
		ON CONFLICT (group_name, partition_name) DO UPDATE SET last_offset = GREATEST(o.last_offset, $4)`
	var (
		b    pgx.Batch
		lost error
	)
	b.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, strconv.FormatInt(s.idle, 10))
	for i := range steps {
		step := &steps[i]
		saved := step.saved.Load()
		b.Queue(upsert+` RETURNING fence, COALESCE(last_offset, $5)`, step.group, step.partition, format, nil, int64(math.MinInt64)).QueryRow(func(row pgx.Row) error {
			var fence int64
			err := row.Scan(&fence, &step.from)
			switch {
			case err != nil:
			case fence != step.fence:
				lost = step.lost()
			case step.from < saved:
				lost = errs.Errorf(consumer.ErrOwnershipLost, "PostgreSQL has lost transactions that it had committed, up to offset %d of partition %q: it is read again from the offset that is stored", saved, step.partition)
			}
			return err
		})
		b.Queue(upsert, step.group, step.partition, format, step.to)
	}
	return cmp.Or(tx.SendBatch(ctx, &b).Close(), lost)
}
