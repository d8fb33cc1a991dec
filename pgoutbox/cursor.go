package pgoutbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
	"github.com/warren/warren/superstream"
)

const (
	// A batch has at most batchRows, and passes batchBytes by less than one message.
	batchRows, batchBytes = 4096, 4 << 20
	// databaseTimeout bounds a round trip, so that a silent server counts as an outage.
	databaseTimeout = 30 * time.Second
)

// errReplaced says that the stream's row is not as this relay left it.
var errReplaced = errors.New("another relay is active")

// cursor is one relay's hold on its stream's row in the relays' table.
//
// That row lists the current batch, whose nth message has the sequence base+n. It is
// committed before any of them is sent, and replaced only when all are confirmed. So
// every relay, however late, sends the same message under the same sequence, and none
// sends a sequence while an earlier one is missing. A message is listed by its id and
// its random token, since the ids start again in a table that is made again. One more token
// than ids marks a batch that is routed by binding key.
type cursor struct {
	*Outbox
	owner string

	producer string
	base     int64
	rows     int        // in the batch
	byKey    bool       // the batch is routed by binding key
	version  pgtype.TID // where the row is, among the former versions that a snapshot keeps
	renewed  time.Time  // when the lease last was
	floor    floor
}

// ownName is SQL for how a producer's name begins if this very table gave it, in this run of
// the server. A copy of the database, however it was made, so tells that its name is another's.
// Under one name, the broker would drop the messages of whichever outbox was behind.
func ownName(table string) string {
	return `concat('warren-outbox-', to_hex((extract(epoch FROM pg_postmaster_start_time()) * 1e6)::bigint), '-',
		(SELECT oid FROM pg_database WHERE datname = current_database()), '-', ` + table + `::text::regclass::oid, '-')`
}

// state is SQL for what a cursor knows of its row, in the order of fields.
const state = `producer, base, cardinality(ids), cardinality(tokens) > cardinality(ids), ctid`

func (c *cursor) fields(more ...any) []any {
	return append([]any{&c.producer, &c.base, &c.rows, &c.byKey, &c.version}, more...)
}

// row is a message of the batch.
type row struct {
	id, sequence int64
	format       int
	raw          []byte
}

// run sends statements as one transaction, in one round trip. The server commits it
// without waiting for the relay, so a frozen relay holds no row's lock.
//
// The commit is durable even where the default is not. The table's size swings too fast
// for its statistics, so the planner is kept to the primary key.
func (c *cursor) run(ctx context.Context, what string, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	var b pgx.Batch
	b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	b.Queue(`SELECT set_config('synchronous_commit', COALESCE(NULLIF(current_setting('synchronous_commit'), 'off'), 'on'), true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true), set_config('jit', 'off', true)`)
	queue(&b)
	b.Queue(`COMMIT`)
	err := c.pool.SendBatch(ctx, &b).Close()
	pg.LeaveStandby(c.pool, err)
	return pg.Explain(c.messages+" or "+c.relays, what, err)
}

// take makes the relay the active one, or returns errReplaced if another's lease still runs.
func (c *cursor) take(ctx context.Context) error {
	var (
		version int
		owner   string
	)
	c.renewed, c.floor = time.Now(), newFloor("")
	err := c.run(ctx, "take the relay's lease", func(b *pgx.Batch) {
		b.Queue(`INSERT INTO `+c.relays+` (stream, format, producer) VALUES ($1, $2, `+ownName("$3")+` || $4) ON CONFLICT DO NOTHING`,
			c.cfg.Stream, format, c.relays, rand.Text())
		b.Queue(`UPDATE `+c.relays+` SET owner = $2, expires = clock_timestamp() + make_interval(secs => $3)
			WHERE stream = $1 AND format = $4 AND (owner = $2 OR expires < clock_timestamp())`, c.cfg.Stream, c.owner, c.cfg.Lease.Seconds(), format)
		b.Queue(`SELECT `+state+`, format, owner FROM `+c.relays+` WHERE stream = $1`, c.cfg.Stream).
			QueryRow(func(r pgx.Row) error { return r.Scan(c.fields(&version, &owner)...) })
	})
	switch {
	case err != nil:
		return err
	case version != format:
		return otherFormat(c.relays)
	case owner != c.owner:
		return errReplaced
	}
	return nil
}

func otherFormat(table string) error {
	return errs.Final(errs.Errorf(superstream.ErrUnsupported, "table %s has a row in a format other than %d: upgrade Warren", table, format))
}

// release lets another relay take over at once.
func (c *cursor) release(ctx context.Context) error {
	return c.run(ctx, "release the relay's lease", func(b *pgx.Batch) {
		b.Queue(`UPDATE `+c.relays+` SET owner = '', expires = '-infinity' WHERE stream = $1 AND owner = $2`, c.cfg.Stream, c.owner)
	})
}

// current selects the stream's row if it is as the cursor has it. Its arguments come first.
const current = `r.stream = $1 AND r.owner = $2 AND r.base = $3 AND r.ctid = $4`

func (c *cursor) args(more ...any) []any {
	return append([]any{c.cfg.Stream, c.owner, c.base, c.version}, more...)
}

// listed looks up, by the primary key whatever the planner thinks, the messages of a batch r.
func (c *cursor) listed() string {
	return `unnest(r.ids, r.tokens) WITH ORDINALITY b (id, token, n),
		LATERAL (SELECT format, message FROM ` + c.messages + ` WHERE stream = $1 AND id = b.id AND token = b.token LIMIT 1) m`
}

// read gives the batch in order. It is empty if the relay has been replaced, which
// advance then finds.
func (c *cursor) read(ctx context.Context) (batch []row, err error) {
	batch = make([]row, 0, c.rows)
	err = c.run(ctx, "read the outbox", func(b *pgx.Batch) {
		b.Queue(`SELECT b.id, r.base + b.n, m.format, m.message FROM `+c.relays+` r, `+c.listed()+` WHERE `+current, c.args()...).
			Query(func(rows pgx.Rows) error {
				var r row
				_, err := pgx.ForEachRow(rows, []any{&r.id, &r.sequence, &r.format, &r.raw}, func() error {
					batch = append(batch, r)
					return nil
				})
				return err
			})
	})
	slices.SortFunc(batch, func(a, b row) int { return cmp.Compare(a.sequence, b.sequence) })
	return batch, err
}

// horizon is the batch's last sequence, which a former relay may still be sending up to. The
// producer asks for it once for each growth, and routes only later ones by the new count.
//
// A relay that has been replaced must not say where that count begins, since its successor
// has gone further. The errors are final so that the relay deals with them, not the producer.
func (c *cursor) horizon(ctx context.Context) (uint64, error) {
	active := false
	err := c.run(ctx, "check the relay's lease", func(b *pgx.Batch) {
		b.Queue(`SELECT EXISTS (SELECT FROM `+c.relays+` r WHERE `+current+`)`, c.args()...).
			QueryRow(func(r pgx.Row) error { return r.Scan(&active) })
	})
	switch {
	case err != nil:
		return 0, errs.Final(err)
	case !active:
		return 0, errs.Final(errReplaced)
	}
	return uint64(c.base) + uint64(c.rows), nil
}

// advance deletes the batch, which must have been confirmed, lists the next, and renews the lease.
// The next batch gets a new producer name if the last one is not this table's own.
//
// The new sequences are above stored, and above the time in units of 10 ns. A database
// that has gone back to an earlier state so gives none twice.
func (c *cursor) advance(ctx context.Context, stored int64, byKey bool) error {
	var (
		replaced    bool
		series      string
		first, last *int64
	)
	mark := []int64{}
	if byKey {
		mark = append(mark, 0)
	}
	c.renewed = time.Now()
	err := c.run(ctx, "take messages from the outbox", func(b *pgx.Batch) {
		b.Queue(`WITH r AS MATERIALIZED (SELECT ids, tokens FROM `+c.relays+` r WHERE `+current+` FOR UPDATE)
			DELETE FROM `+c.messages+` WHERE stream = $1 AND id = ANY (ARRAY(SELECT b.id FROM r, `+c.listed()+`))`, c.args()...)
		c.floor.watch(b, c.messages)
		b.Queue(`UPDATE `+c.relays+` r SET expires = clock_timestamp() + make_interval(secs => $5),
				base = GREATEST(base + cardinality(ids) + 1, $6, (extract(epoch FROM clock_timestamp()) * 1e8)::bigint),
				producer = CASE WHEN starts_with(producer, `+ownName("$9")+`) THEN producer ELSE `+ownName("$9")+` || $10 END,
				(ids, tokens) = (
					SELECT COALESCE(array_agg(id ORDER BY id), '{}'), COALESCE(array_agg(token ORDER BY id), '{}') || $11::bigint[] FROM (
						SELECT id, token, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS before FROM (
							SELECT id, token, octet_length(message) AS size FROM `+c.messages+`
							WHERE stream = $1 AND id > (SELECT CASE WHEN `+seriesOf("$12")+` = $13 THEN $14::bigint ELSE $15::bigint END) ORDER BY id LIMIT $7
						) oldest
					) measured WHERE before < $8)
			WHERE `+current+` RETURNING `+state+`, `+seriesOf("$12")+`, ids[1], ids[cardinality(ids)]`,
			c.args(c.cfg.Lease.Seconds(), stored, batchRows, batchBytes, c.relays, rand.Text(), mark, c.messages, c.floor.series, c.floor.from(), int64(noFloor))...).
			QueryRow(func(r pgx.Row) error {
				err := r.Scan(c.fields(&series, &first, &last)...)
				replaced = errors.Is(err, pgx.ErrNoRows)
				if replaced {
					return nil
				}
				return err
			})
	})
	if replaced {
		return errReplaced
	}
	if err == nil {
		c.floor.raise(series, first, last)
	}
	return err
}

// waiting reports whether the outbox has a message above the floor. It writes nothing.
func (c *cursor) waiting(ctx context.Context) (found bool, err error) {
	err = c.run(ctx, "look for messages in the outbox", func(b *pgx.Batch) {
		b.Queue(`SELECT EXISTS (SELECT FROM `+c.messages+` WHERE stream = $1 AND id > $2)`, c.cfg.Stream, c.floor.id).
			QueryRow(func(r pgx.Row) error { return r.Scan(&found) })
	})
	return found, err
}

// decode turns a row's bytes back into the message, which shares its body with them.
func decode(raw []byte) (superstream.Message, error) {
	body, err := amqp10.Body(raw)
	if err != nil {
		return superstream.Message{}, err
	}
	d := superstream.Delivery{Raw: raw, Body: body}
	return d.Message()
}
