package state_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

// event is a person who registers, an auction that one opens, or a bid in one.
type event struct {
	Kind         string
	Millis       int64
	Person, Item int
}

const (
	// Events are sent in batches of a second, and out of order within each.
	nexmarkBatch = 1000
	nexmarkGrace = 3 * time.Second
	categories   = 5
)

// The queries in SQL. Each row is one output.
var nexmarkSQL = map[string]string{
	"hot": `WITH counts AS (
		SELECT item % 5 AS category, millis / 2000 * 2000 - hop * 2000 AS start, item, count(*) AS bids
		FROM events, generate_series(0, 4) AS hop WHERE kind = 'bid' GROUP BY 1, 2, 3)
		SELECT concat_ws(' ', category, start, item, bids) FROM (
			SELECT *, rank() OVER (PARTITION BY category, start ORDER BY bids DESC) FROM counts) AS ranked WHERE rank = 1`,
	"sellers": `SELECT concat_ws(' ', p.person, p.millis / 10000 * 10000, count(*))
		FROM events p JOIN events a ON a.person = p.person AND a.millis / 10000 = p.millis / 10000
		WHERE p.kind = 'person' AND a.kind = 'auction' GROUP BY p.person, p.millis`,
	"sessions": `SELECT concat_ws(' ', person, min(millis), max(millis) + 700, count(*)) FROM (
		SELECT *, sum(begins) OVER (PARTITION BY person ORDER BY millis) AS session FROM (
			SELECT *, (millis - lag(millis, 1, -1000000::bigint) OVER (PARTITION BY person ORDER BY millis) >= 700)::int AS begins
			FROM events WHERE kind = 'bid') AS marked) AS numbered GROUP BY person, session`,
}

// query is a pipeline with one window, whose value each event changes.
func query[T any](name string, sources []string, by state.Windowing[T], add func(T, event) T, rows func(key string, w state.Pane[T]) []string) func(*env) member {
	by.Grace = nexmarkGrace
	by.Close = func(ctx context.Context, w state.Pane[T], out *output) (err error) {
		for _, row := range rows(out.Key(), w) {
			err = cmp.Or(err, out.Send(ctx, superstream.Message{Key: name, Body: []byte(row)}))
		}
		return err
	}
	window, decode := state.Window(name, codec.JSON[T](), by), codec.JSON[event]().Decode
	cfg := config(window)
	cfg.From.Stream, cfg.From.Group, cfg.Idle = sources[0], "g", -1
	for _, stream := range sources[1:] {
		cfg.With = append(cfg.With, pipeline.Source{Stream: stream})
	}
	cfg.Time = func(d *delivery) (time.Time, error) {
		v, err := decode(d.Body)
		return time.UnixMilli(v.Millis), err
	}
	return func(e *env) member {
		return start(e, cfg, func(_ context.Context, d *delivery, out *output) error {
			v, err := decode(d.Body)
			if v.Kind != "end" {
				window.Update(out, func(value T) T { return add(value, v) })
			}
			return err
		})
	}
}

func nexmarkQueries() []func(*env) member {
	hottest := query("hot", []string{"by-category"}, state.Windowing[map[int]int]{Size: 10 * time.Second, Every: 2 * time.Second},
		func(bids map[int]int, v event) map[int]int {
			if bids == nil {
				bids = map[int]int{}
			}
			bids[v.Item]++
			return bids
		},
		func(category string, w state.Pane[map[int]int]) (rows []string) {
			most := slices.Max(slices.Collect(maps.Values(w.Value)))
			for item, bids := range w.Value {
				if bids == most {
					rows = append(rows, fmt.Sprintln(category, w.Start.UnixMilli(), item, bids))
				}
			}
			return rows
		})
	sellers := query("sellers", []string{"persons", "auctions"}, state.Windowing[[2]int]{Size: 10 * time.Second},
		func(seen [2]int, v event) [2]int {
			seen[slices.Index([]string{"person", "auction"}, v.Kind)]++
			return seen
		},
		func(person string, w state.Pane[[2]int]) []string {
			if w.Value[0] == 0 || w.Value[1] == 0 {
				return nil
			}
			return []string{fmt.Sprintln(person, w.Start.UnixMilli(), w.Value[1])}
		})
	sessions := query("sessions", []string{"by-bidder"}, state.Windowing[int]{Gap: 700 * time.Millisecond, Merge: func(a, b int) int { return a + b }},
		func(bids int, _ event) int { return bids + 1 },
		func(bidder string, w state.Pane[int]) []string {
			return []string{fmt.Sprintln(bidder, w.Start.UnixMilli(), w.End.UnixMilli(), w.Value)}
		})
	return []func(*env) member{hottest, sellers, sessions}
}

func nexmarkEvents(batches int) (all [][]event) {
	random, persons := rand.New(rand.NewPCG(26, 0)), 0
	for second := range int64(batches) {
		batch := make([]event, 120)
		for i := range batch {
			v := event{"bid", 100_000 + second*nexmarkBatch + random.Int64N(nexmarkBatch), random.IntN(60), random.IntN(40)}
			switch i % 12 {
			case 0:
				persons++
				v.Kind, v.Person = "person", persons
			case 1, 2:
				v.Kind, v.Person = "auction", persons+5-random.IntN(80)
			}
			batch[i] = v
		}
		all = append(all, batch)
	}
	return all
}

// runNexmark has two members for each query. Between batches it crashes them in turn, grows a source, and calls strike.
func runNexmark(e *env, batches [][]event, strike func(n int)) map[string][]string {
	streams, producers := []string{"by-category", "by-bidder", "persons", "auctions"}, map[string]*producer.Producer{}
	for _, stream := range streams {
		e.Declare(stream, 2)
		producers[stream] = e.Producer(producer.Config{Stream: stream, DeliveryTimeout: -1, RefreshInterval: 100 * time.Millisecond})
	}
	publish := func(stream string, key int, v event) {
		body, err := json.Marshal(v)
		e.Must(errors.Join(err, producers[stream].Send(e.Ctx, superstream.Message{Key: strconv.Itoa(key), Body: body})))
	}
	flush := func() {
		for _, p := range producers {
			e.Must(p.Flush(e.Ctx))
		}
	}
	queries := slices.Repeat(nexmarkQueries(), 2)
	members := make([]member, len(queries))
	for i, begin := range queries {
		members[i] = begin(e)
	}
	for n, batch := range batches {
		for _, v := range batch {
			if v.Kind != "bid" {
				publish(v.Kind+"s", v.Person, v)
				continue
			}
			publish("by-category", v.Item%categories, v)
			publish("by-bidder", v.Person, v)
		}
		flush()
		if i := n / 8 % len(members); n%8 == 7 {
			if i%len(nexmarkSQL) == 0 {
				caughtUp(e, streams...) // So the crashes after it meet members that have state.
			}
			members[i].crash()
			members[i] = queries[i](e)
			strike(n / 8)
		}
		if n == len(batches)/2 {
			growTo(e, "auctions", 2, 4)
			growTo(e, "by-bidder", 2, 4)
		}
	}
	for _, stream := range streams {
		for key := range 20 { // Every partition's time moves past its last window.
			publish(stream, key, event{Kind: "end", Millis: 1e9})
		}
	}
	flush()
	caughtUp(e, streams...)
	return outputs(e)
}

// The full size has three nodes, which are killed in turn.
func TestThreeQueriesGiveWhatSQLDoes(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a broker and PostgreSQL")
	}
	batches := nexmarkEvents(testutil.Scale(48, 200))
	var results map[string][]string
	if testutil.Full() {
		e := declared(streamtest.On(t, brokertest.New(t, brokertest.Config{Nodes: 3})), 1)
		results = runNexmark(e, batches, func(n int) {
			if node := e.Broker.Node(n % 3); n%10 == 4 {
				e.Must(errors.Join(node.Kill(e.Ctx), node.Start(e.Ctx)))
			}
		})
	} else {
		results = runNexmark(declared(streamtest.Shared(t), 1), batches, func(int) {})
	}

	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	url, stop, err := pgtest.Start(ctx)
	must(err)
	defer stop()
	db, err := pgx.Connect(ctx, url)
	must(err)
	defer db.Close(ctx)
	_, err = db.Exec(ctx, `CREATE TABLE events (kind text, millis bigint, person int, item int)`)
	must(err)
	events := slices.Concat(batches...)
	_, err = db.CopyFrom(ctx, pgx.Identifier{"events"}, []string{"kind", "millis", "person", "item"}, pgx.CopyFromSlice(len(events), func(i int) ([]any, error) {
		return []any{events[i].Kind, events[i].Millis, events[i].Person, events[i].Item}, nil
	}))
	must(err)
	for name, sql := range nexmarkSQL {
		rows, _ := db.Query(ctx, `SELECT line || E'\n' FROM (`+sql+`) AS result (line)`) // The rows have its error.
		want, err := pgx.CollectRows(rows, pgx.RowTo[string])
		must(err)
		slices.Sort(want)
		t.Logf("%s: %d rows from %d events", name, len(want), len(events))
		if got := slices.Sorted(slices.Values(results[name])); len(want) < 100 || !slices.Equal(got, want) {
			t.Errorf("%s gives %d rows, and SQL %d:\n%.600q\n%.600q", name, len(got), len(want), strings.Join(got, ""), strings.Join(want, ""))
		}
	}
}
