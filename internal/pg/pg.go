// Package pg holds what the packages for PostgreSQL share: names of tables, and the
// kinds of the database's errors.
package pg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/internal/errs"
)

// maxIdentifier is PostgreSQL's limit, past which it cuts a name short.
const maxIdentifier = 63

// SQLSTATEs.
const (
	unsupported    = "0A000"
	readOnly       = "25006"
	notPermitted   = "42501"
	undefinedTable = "42P01"
	lockTimeout    = "55P03"
	canceled       = "57014"
)

// ErrNoPool is the error for a nil pool.
var ErrNoPool = errs.Invalid("the pool is nil: get one from pgxpool.New")

// Table quotes a table's name, with a suffix, and with its schema if it has one.
// The error names the type config, whose fields they are.
func Table(config, schema, table, suffix string) (string, error) {
	check := func(field, name string, limit int) error {
		if len(name) > limit || strings.ContainsRune(name, 0) {
			return errs.Invalid("%s.%s is %q: use at most %d bytes, and no NUL", config, field, name, limit)
		}
		return nil
	}
	name := pgx.Identifier{table + suffix}
	if schema != "" {
		name = pgx.Identifier{schema, table + suffix}
	}
	return name.Sanitize(), errors.Join(check("Schema", schema, maxIdentifier), check("Table", table, maxIdentifier-len(suffix)))
}

// Create runs statements that create tables unless they exist. Those who give the
// same lock take turns, since IF NOT EXISTS alone fails when two run together.
// It also fails for a role that may not create them, which is no error if all exist.
func Create(ctx context.Context, pool *pgxpool.Pool, lock, statements string, tables ...string) error {
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext($1))`, lock); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, statements)
		return err
	})
	if code(err) == notPermitted {
		var exist bool
		if pool.QueryRow(ctx, `SELECT bool_and(to_regclass(name) IS NOT NULL) FROM unnest($1::text[]) name`, tables).Scan(&exist) == nil && exist {
			return nil
		}
	}
	return err
}

// Explain says what failed on a table, and gives the error its kind. It keeps nil.
func Explain(table, what string, err error) error {
	switch {
	case err == nil:
		return nil
	case code(err) == undefinedTable:
		return errs.Errorf(errs.ErrNotFound, "table %s does not exist: call CreateTable first (%w)", table, err)
	case transient(err):
		return errs.Errorf(errs.ErrUnavailable, "%s in PostgreSQL: %w", what, err)
	}
	return fmt.Errorf("%s in PostgreSQL: %w", what, err)
}

// passing has the starts of the SQLSTATEs that blame the moment, and not the data.
var passing = []string{
	"08",             // the connection
	"40",             // a deadlock or a serialization failure
	"53",             // resources
	"57",             // a timeout, a cancellation, or a server that is stopping or starting
	"58",             // the server's disk or operating system
	"25P03", "25P04", // a transaction's timeouts
	"26000", "42P05", // prepared statements that a pooler has moved to another session
	"55006", // an object in use
	"72000", // a snapshot that is too old
	lockTimeout, readOnly,
}

// Passing reports whether err is the server's refusal for a cause that passes by itself.
func Passing(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	// A table has changed under a prepared statement, which pgx then prepares again.
	outdated := refusal.Code == unsupported && refusal.Routine == "RevalidateCachedQuery"
	return outdated || slices.ContainsFunc(passing, func(prefix string) bool { return strings.HasPrefix(refusal.Code, prefix) })
}

// TimedOut reports whether the server has ended a statement for its lock_timeout or
// statement_timeout.
func TimedOut(err error) bool { return code(err) == lockTimeout || code(err) == canceled }

// Unencodable reports whether pgx could not fit an argument to the type that its statement
// was prepared with. That error has no type of its own.
func Unencodable(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed to encode args[")
}

// LeaveStandby has a pool connect afresh if err says that its server takes no writes. The
// connections to a primary that has stepped down would otherwise stay in the pool.
func LeaveStandby(pool *pgxpool.Pool, err error) {
	if code(err) == readOnly {
		pool.Reset()
	}
}

func code(err error) string {
	var refusal interface{ SQLState() string } // Other drivers' errors have it too.
	if errors.As(err, &refusal) {
		return refusal.SQLState()
	}
	return ""
}

// transient reports whether a statement of Warren's own may succeed later.
func transient(err error) bool {
	if code(err) != "" {
		return Passing(err)
	}
	_, network := errors.AsType[net.Error](err)
	switchover := errors.Is(err, pgconn.ErrReadOnlyConnection) || errors.Is(err, pgconn.ErrStandbyConnection)
	return network || switchover || errors.Is(err, pgconn.ErrConnClosed) || pgconn.SafeToRetry(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}
