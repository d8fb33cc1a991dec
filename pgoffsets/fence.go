package pgoffsets

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
)

// lockWait is how long fencing waits for a row before it looks at who has it.
const lockWait = 250 * time.Millisecond

// fence shuts out the row's owner, and sets the offset if one is given.
func (s *Store) fence(ctx context.Context, group, partition string, offset *int64) (fence int64, err error) {
	for {
		err = s.briefly(ctx, &fence, `INSERT INTO `+s.table+` AS o (group_name, partition_name, last_offset, fence, format) VALUES ($1, $2, $3, 1, $4)
			ON CONFLICT (group_name, partition_name) DO UPDATE SET fence = o.fence + 1, last_offset = COALESCE($3, o.last_offset)
			WHERE o.format = $4 RETURNING fence`, group, partition, offset, format)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return 0, s.otherFormat()
		case !pg.TimedOut(err):
			return fence, s.explain("take the partition's row", err)
		}
		if err := s.evict(ctx, group, partition); err != nil && !pg.TimedOut(err) {
			return 0, errs.Errorf(errs.ErrUnavailable, "a former owner has the row of partition %q locked, and its session cannot be ended: give all members one role (%w)", partition, err)
		}
	}
}

// evict ends the session that has a row locked, if that is waiting for its client in the
// middle of a statement, as in a COPY. None of PostgreSQL's timeouts ends such a wait.
func (s *Store) evict(ctx context.Context, group, partition string) error {
	if s.idle == 0 {
		return nil
	}
	return s.briefly(ctx, new(int64), `SELECT count(pg_terminate_backend(a.pid)) FROM `+s.table+` o JOIN pg_stat_activity a ON a.backend_xid = o.xmax
		WHERE o.group_name = $1 AND o.partition_name = $2 AND a.state = 'active' AND a.wait_event_type = 'Client'
		AND a.query_start < clock_timestamp() - $3::bigint * interval '1 millisecond'`, group, partition, s.idle/2)
}

// briefly reads a number from a statement that waits no longer than lockWait for a lock.
func (s *Store) briefly(ctx context.Context, result *int64, statement string, args ...any) error {
	var b pgx.Batch
	b.Queue(`SELECT set_config('lock_timeout', $1, true)`, strconv.FormatInt(lockWait.Milliseconds(), 10))
	b.Queue(statement, args...).QueryRow(func(row pgx.Row) error { return row.Scan(result) })
	return s.pool.SendBatch(ctx, &b).Close()
}
