// Package pg holds what the packages for PostgreSQL share: names of tables, and the
// kinds of the database's errors.
package pg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/internal/errs"
)

// maxIdentifier is PostgreSQL's limit, past which it cuts a name short.
const maxIdentifier = 63

const undefinedTable = "42P01"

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
func Create(ctx context.Context, pool *pgxpool.Pool, lock, statements string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext($1))`, lock); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, statements)
		return err
	})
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

// Passing reports whether err has an SQLSTATE that blames the moment, and not the
// data: the connection, a rollback, resources, a lock, or a server that is stopping,
// starting, or has become a standby.
func Passing(err error) bool {
	code := code(err)
	for _, prefix := range []string{"08", "40", "53", "55P03", "57P0", "25P03", "25006"} {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}

func code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// transient reports whether a statement of Warren's own may succeed later.
func transient(err error) bool {
	if code(err) != "" {
		return Passing(err)
	}
	_, network := errors.AsType[net.Error](err)
	return network || pgconn.SafeToRetry(err) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
}
