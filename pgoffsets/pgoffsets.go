// Package pgoffsets keeps a group's offsets in PostgreSQL, in the transaction
// that holds the handler's own writes, so that each message takes effect
// exactly once.
//
// Taking a partition raises a fencing number in its row. Every transaction
// starts by locking that row and checking the number, so a former owner that
// is still running cannot commit.
//
// # Frozen owners
//
// If an owner freezes inside a transaction, it holds locks that its successor needs. PostgreSQL ends a
// transaction that goes for Config.IdleTimeout (30 s) without a statement. Raise that if your handler waits
// longer between two statements. If the owner is frozen in the middle of a statement, as in CopyFrom, its
// successor ends that session once the statement is half of IdleTimeout old. For that, the members must log
// in as one role. The successor's Status shows the wait, and it is not Ready meanwhile.
package pgoffsets

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
	"github.com/warren/warren/superstream"
)

// format is the version of the rows that this package writes and understands.
const format = 1

// Config describes a store. Its zero value is fine.
type Config struct {
	// Table is taken as it is written, letter case too. Default: warren_offsets.
	// Streams of one name in several virtual hosts need a table each.
	Table string
	// Schema holds the table. Default: by the connection's search path.
	Schema string
	// TxOptions are for the handler's transactions.
	TxOptions pgx.TxOptions
	// IdleTimeout is how long a handler's transaction may go without a statement
	// before PostgreSQL ends it. A successor also ends a former owner's statement that
	// is half as old and waits for its client, as a COPY can. So it bounds how long a
	// frozen owner's locks hold up its successor. Default: 30 s; negative for no limit.
	IdleTimeout time.Duration
}

// Store is a [consumer.FencingStore] in one table. It is safe for concurrent
// use, by several consumers too.
type Store struct {
	pool      *pgxpool.Pool
	table     string // quoted
	txOptions pgx.TxOptions
	idle      int64 // IdleTimeout in milliseconds, or 0 for none
}

var _ consumer.FencingStore = (*Store)(nil)

// New returns a store on pool, which stays the caller's to close. A partition
// uses one connection at a time. New does not touch the database.
func New(pool *pgxpool.Pool, cfg Config) (*Store, error) {
	table, err := pg.Table("pgoffsets.Config", cfg.Schema, cmp.Or(cfg.Table, "warren_offsets"), "")
	if err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, pg.ErrNoPool
	}
	var idle int64
	if cfg.IdleTimeout >= 0 {
		idle = min(max(cmp.Or(cfg.IdleTimeout, 30*time.Second).Milliseconds(), 1), math.MaxInt32)
	}
	return &Store{pool: pool, table: table, txOptions: cfg.TxOptions, idle: idle}, nil
}

// CreateTable creates the table unless it exists. Instances may call it at once.
func (s *Store) CreateTable(ctx context.Context) error {
	return s.explain("create the table", pg.Create(ctx, s.pool, "warren offsets", `CREATE TABLE IF NOT EXISTS `+s.table+` (
		group_name     text     NOT NULL,
		partition_name text     NOT NULL,
		last_offset    bigint,
		fence          bigint   NOT NULL,
		format         smallint NOT NULL,
		PRIMARY KEY (group_name, partition_name))`, s.table))
}

// token is one owner's fencing token for a row. It travels in the context.
type token struct {
	group, partition string
	fence            int64
	saved            atomic.Int64 // an offset that is known to be stored
}

// keep notes an offset that has been stored.
func (c *token) keep(offset int64) {
	for saved := c.saved.Load(); offset > saved && !c.saved.CompareAndSwap(saved, offset); {
		saved = c.saved.Load()
	}
}

type tokenKey struct{ store *Store }

func (s *Store) tokenIn(ctx context.Context, partition string) *token {
	if c, ok := ctx.Value(tokenKey{s}).(*token); ok && c.partition == partition {
		return c
	}
	return nil
}

func (c *token) lost() error {
	return errs.Errorf(consumer.ErrOwnershipLost, "partition %q has been taken by another member of %q, or reset", c.partition, c.group)
}

// Claim raises the partition's fencing number, once any transaction of the
// former owner has ended. The consumer calls it.
func (s *Store) Claim(ctx context.Context, group, partition string) (context.Context, error) {
	c := &token{group: group, partition: partition}
	c.saved.Store(math.MinInt64)
	var err error
	if c.fence, err = s.fence(ctx, group, partition, nil); err != nil {
		return nil, err
	}
	return context.WithValue(ctx, tokenKey{s}, c), nil
}

func (s *Store) otherFormat() error {
	return errs.Errorf(superstream.ErrUnsupported, "table %s has a row in a format other than %d: upgrade Warren", s.table, format)
}

// Load gives the last offset that has taken effect.
func (s *Store) Load(ctx context.Context, group, partition string) (offset int64, ok bool, err error) {
	var (
		stored  *int64
		version int
	)
	err = s.pool.QueryRow(ctx, `SELECT last_offset, format FROM `+s.table+` WHERE group_name = $1 AND partition_name = $2`, group, partition).Scan(&stored, &version)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return 0, false, nil
	case err != nil:
		return 0, false, s.explain("read an offset", err)
	case version != format:
		return 0, false, s.otherFormat()
	case stored == nil:
		return 0, false, nil
	}
	if c := s.tokenIn(ctx, partition); c != nil && c.group == group {
		c.keep(*stored)
	}
	return *stored, true, nil
}

// Save stores an offset outside a handler's transaction. The owner does that
// for messages that were skipped or filtered out. From anyone else, such as
// [consumer.Reset], it also shuts the owner out, which then starts afresh.
func (s *Store) Save(ctx context.Context, group, partition string, offset int64) error {
	c := s.tokenIn(ctx, partition)
	if c == nil || c.group != group {
		_, err := s.fence(ctx, group, partition, &offset)
		return err
	}
	if offset <= c.saved.Load() {
		return nil
	}
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		return s.advance(ctx, tx, []step{{token: c, to: offset}})
	})
	if err == nil {
		c.keep(offset)
	}
	return s.explain("store an offset", err)
}

func (s *Store) explain(what string, err error) error {
	pg.LeaveStandby(s.pool, err)
	return pg.Explain(s.table, what, err)
}
