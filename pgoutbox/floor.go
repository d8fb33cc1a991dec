package pgoutbox

import (
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// noFloor is below every id.
	noFloor = math.MinInt64
	// watchEvery spaces out the looks at pg_locks, which briefly holds up the server's lock manager.
	watchEvery = 50 * time.Millisecond
	// sweepEvery is how often a batch is listed without the floor, to find rows that were
	// given low ids by hand or after setval.
	sweepEvery = time.Minute
)

// floor is an id at or below which the stream has no row, and never will. The relay looks
// only above it. While any transaction holds a snapshot, PostgreSQL keeps the deleted rows in
// the index, and a look from the start would walk over all of them.
//
// Rows do not commit in the order of their ids. But a transaction locks the table before it
// draws an id, and keeps that lock until its rows can be seen. So once all who held the lock
// at some moment have ended, every id that was seen before that moment is settled.
type floor struct {
	id int64
	// series names the run of ids that the floor belongs to. They start again, or go back, only in another.
	series string

	highest, settled int64 // of the ids that have been listed
	// candidate is settled once all of writers have ended.
	candidate      int64
	writers        []string
	watched, swept time.Time
}

func newFloor(series string) floor {
	return floor{id: noFloor, series: series, highest: noFloor, settled: noFloor, swept: time.Now()}
}

// seriesOf is SQL for the series of the table that a parameter names. A sequence gets a new
// file whenever it is restarted, and only another run of the server can have lost ids.
func seriesOf(table string) string {
	return `concat(extract(epoch FROM pg_postmaster_start_time()), ' ', pg_relation_filenode(pg_get_serial_sequence(` + table + `, 'id')::regclass))`
}

// from gives the id above which to list the next batch.
func (f *floor) from() int64 {
	if time.Since(f.swept) < sweepEvery {
		return f.id
	}
	f.swept = time.Now()
	return noFloor
}

// watch queues a look at the table's writers, if one is due. It must come before the listing
// whose result goes to raise.
func (f *floor) watch(b *pgx.Batch, table string) {
	if f.settled == f.highest || time.Since(f.watched) < watchEvery {
		return
	}
	f.watched = time.Now()
	b.Queue(`SELECT COALESCE(array_agg(virtualtransaction), '{}'), COALESCE(bool_or(pid IS NULL), false) FROM pg_locks
		WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = $1::text::regclass AND pid IS DISTINCT FROM pg_backend_pid()
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, table).
		QueryRow(func(r pgx.Row) error {
			var (
				writers  []string
				prepared bool // A prepared transaction may have had another name before.
			)
			err := r.Scan(&writers, &prepared)
			if err == nil && !prepared {
				f.saw(writers)
			}
			return err
		})
}

func (f *floor) saw(writers []string) {
	if slices.ContainsFunc(f.writers, func(w string) bool { return slices.Contains(writers, w) }) {
		return
	}
	if len(writers) == 0 {
		f.settled = f.highest
	} else if len(f.writers) > 0 {
		f.settled = f.candidate
	}
	f.candidate, f.writers = f.highest, writers
}

// raise takes in a listing: its series, and its first and last ids, which are nil if it is empty.
func (f *floor) raise(series string, first, last *int64) {
	if series != f.series || first != nil && *first <= f.id {
		*f = newFloor(series)
	}
	f.id = f.settled
	if first != nil {
		f.id, f.highest = min(f.settled, *first-1), max(f.highest, *last)
	}
}
