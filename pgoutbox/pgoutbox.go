// Package pgoutbox publishes messages from inside a PostgreSQL transaction.
//
// [Outbox.Add] writes a message to a table in the caller's transaction, so that it
// exists only if that commits. [Outbox.Relay] then stores it in the stream exactly
// once, in the order in which the transactions with its key committed, and deletes
// its row. Any number of processes may add and relay.
//
// # Relays
//
// The active relay takes up to 4,096 rows or 4 MiB as a batch, gives each a sequence number, and commits
// that list. It then sends the batch through a named producer, and deletes the rows when all are confirmed.
// If it dies, the next relay sends the same batch with the same numbers, and the broker drops what it
// already has. The producer gets a new name, between two batches, whenever the table is found in another
// database or another run of the server. A copy of a database therefore never shares a name with its
// original.
//
//   - A relay is killed. Another goes on when the lease ends, and nothing is stored twice.
//   - A relay freezes, is replaced, and wakes up. The broker drops its batch, and it stands by.
//   - The stream grows. A batch that is sent again goes where it went before, and nothing is stored twice.
//   - The database or the broker is down. The relay logs it and waits, while rows gather in the table.
//   - The stream or a table is missing. Relay returns ErrNotFound. If it was working before, it first tries
//     for 3 s.
//   - The stream or a table is created again. New messages are stored.
//   - The database is copied, and both relay to one stream. The messages of both are stored. A row that was
//     waiting in both, and not yet in a batch, is sent by each.
//   - A long transaction holds a snapshot, as pg_dump does. The relay does not look over the rows that it
//     has deleted, so polls stay cheap. An open transaction that has itself added to the outbox suspends
//     that.
//   - The database goes back to an earlier state. New messages are stored. Rows that have come back may be
//     stored again.
//   - A partition forgets the producer's name, as it can after 255 others. New messages are stored. A batch
//     that is sent again may be stored twice.
//   - The broker cannot take a row, as when its frame_max was lowered or its key is not bound. Relay
//     returns an error with the row's id. Later rows wait until you mend the cause or delete the row.
//
// To measure the relay, run go test ./pgoutbox -run '^$' -bench Relay -benchtime 300x. It starts a broker
// and a database that waits for its disk. It times a backlog of 300,000 messages of 100 bytes, and then the
// delay from a commit to a consumer's handler when the relay is idle.
package pgoutbox

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pg"
	"github.com/warren/warren/producer"
)

// format is the version of the rows that this package writes and understands.
const format = 1

// maxMessageBytes keeps a row well below PostgreSQL's limit of 1 GiB.
const maxMessageBytes = 256 << 20

// Config describes an outbox. Only Stream is required.
type Config struct {
	// Stream is the super stream or plain stream that the messages go to.
	Stream string
	// Table is taken as it is written, letter case too. The relays' table has this
	// name with _relays after it. Default: warren_outbox. Outboxes may share a table,
	// but streams of one name in several virtual hosts need a table each.
	Table string
	// Schema holds the tables. Default: by the connection's search path.
	Schema string
	// HashKeys picks a message's partition by its key's hash even in a super stream that
	// has binding keys, such as "eu" and "us". By default the key must then be one of those.
	HashKeys bool
	// MaxMessageBytes is the largest message that Add takes, with its key and
	// properties. Keep it 300 bytes or more below the broker's stream.frame_max.
	// Default: 1,000,000, which fits the broker's default.
	MaxMessageBytes int
	// PollInterval is how often an idle relay looks for new rows. It polls because NOTIFY
	// would make the writers' commits take turns. Default: 20 ms.
	PollInterval time.Duration
	// Lease is how long the active relay may be dead or stuck before another takes
	// over. It affects only that pause, and never what is stored. Default: 5 s.
	Lease time.Duration
	// Middleware sees each message in Add, in this order, and what it changes is stored in the
	// row. Its result is Add's, which comes before the commit. Package telemetry has one that
	// carries the trace.
	Middleware []producer.Middleware
}

// Outbox is the messages for one stream that wait in PostgreSQL. It is safe for
// concurrent use.
type Outbox struct {
	cfg              Config
	pool             *pgxpool.Pool
	messages, relays string   // the tables' names, quoted
	running          sync.Map // has each *relay as a key
}

// New returns an outbox on pool, which stays the caller's to close. It does not
// touch the database.
func New(pool *pgxpool.Pool, cfg Config) (*Outbox, error) {
	cfg.Table = cmp.Or(cfg.Table, "warren_outbox")
	cfg.MaxMessageBytes = cmp.Or(cfg.MaxMessageBytes, 1_000_000)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 20*time.Millisecond)
	cfg.Lease = cmp.Or(cfg.Lease, 5*time.Second)
	switch {
	case pool == nil:
		return nil, pg.ErrNoPool
	case cfg.MaxMessageBytes < 0 || cfg.MaxMessageBytes > maxMessageBytes:
		return nil, errs.Invalid("pgoutbox.Config.MaxMessageBytes is %d: use 1 to %d", cfg.MaxMessageBytes, maxMessageBytes)
	case cfg.PollInterval < 0 || cfg.PollInterval > cfg.Lease/2:
		return nil, errs.Invalid("pgoutbox.Config.PollInterval is %v and Lease %v: make both positive, and Lease at least twice as long", cfg.PollInterval, cfg.Lease)
	}
	relays, relaysErr := pg.Table("pgoutbox.Config", cfg.Schema, cfg.Table, "_relays")
	messages, messagesErr := pg.Table("pgoutbox.Config", cfg.Schema, cfg.Table, "")
	if err := cmp.Or(access.CheckName("pgoutbox.Config.Stream", cfg.Stream), relaysErr, messagesErr); err != nil {
		return nil, err
	}
	return &Outbox{cfg: cfg, pool: pool, messages: messages, relays: relays}, nil
}

// CreateTable creates the table of messages and that of the relays, unless they
// exist, and then it needs no right to create them. Instances may call it at once.
func (o *Outbox) CreateTable(ctx context.Context) error {
	return pg.Explain(o.messages, "create the outbox's tables", pg.Create(ctx, o.pool, "warren outbox", `
		CREATE TABLE IF NOT EXISTS `+o.messages+` (
			id      bigint      GENERATED ALWAYS AS IDENTITY,
			token   bigint      NOT NULL,
			added   timestamptz NOT NULL DEFAULT statement_timestamp(),
			format  smallint    NOT NULL,
			stream  text        COLLATE "C" NOT NULL,
			message bytea       NOT NULL,
			PRIMARY KEY (stream, id)
		) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
		CREATE TABLE IF NOT EXISTS `+o.relays+` (
			stream   text        PRIMARY KEY,
			format   smallint    NOT NULL,
			producer text        NOT NULL,
			owner    text        NOT NULL DEFAULT '',
			expires  timestamptz NOT NULL DEFAULT '-infinity',
			base     bigint      NOT NULL DEFAULT 0,
			ids      bigint[]    NOT NULL DEFAULT '{}',
			tokens   bigint[]    NOT NULL DEFAULT '{}'
		)`, o.messages, o.relays))
}
