// Chain takes orders over HTTP and carries each one exactly once through an outbox, a
// pipeline and a sink. It posts 300 orders to itself, and checks that each arrived once.
// It works in a schema of its own, which it drops.
//
//	DATABASE_URL=postgres://... go run ./examples/chain
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
)

const count = 300

// The table of shipments has no unique key, so an order that arrived twice would show.
const tables = `CREATE SCHEMA warren_chain;
	CREATE TABLE warren_chain.orders (id bigint PRIMARY KEY, customer text, cents bigint);
	CREATE TABLE warren_chain.shipments (order_id bigint, region text)`

func main() {
	if os.Getenv("DATABASE_URL") == "" {
		log.Fatal("DATABASE_URL is not set: name a PostgreSQL database in it")
	}
	demo.Scratch(run)
}

func run(ctx context.Context, cluster *superstream.Cluster, orders string) (err error) {
	shipments := orders + "-shipments"
	remove, err := demo.Another(ctx, cluster, shipments, 5)
	if err != nil {
		return err
	}
	defer remove()
	pool, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	defer func() {
		_, dropErr := pool.Exec(context.WithoutCancel(ctx), `DROP SCHEMA warren_chain CASCADE`)
		err = errors.Join(err, dropErr)
		pool.Close()
	}()
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: orders})
	if err != nil {
		return err
	}
	store, err := pgoffsets.New(pool, pgoffsets.Config{})
	if err != nil {
		return err
	}
	if err := errors.Join(outbox.CreateTable(ctx), store.CreateTable(ctx)); err != nil {
		return err
	}
	server := httptest.NewServer(takeOrders(pool, outbox))
	defer server.Close()

	// In production these are separate services, each with any number of instances.
	group, running := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(running)
	group.Go(func() error { return outbox.Relay(running, cluster) })
	group.Go(func() error { return route(running, cluster, orders, shipments) })
	group.Go(func() error { return record(running, cluster, shipments, store) })
	group.Go(func() error {
		defer stop()
		if err := postOrders(running, server.URL); err != nil {
			return err
		}
		return awaitShipments(running, pool)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return check(ctx, pool)
}

func openDatabase(ctx context.Context) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return nil, err
	}
	cfg.ConnConfig.RuntimeParams["search_path"] = "warren_chain"
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, tables); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

// postOrders sends every tenth order twice, as a client does that has missed the answer.
func postOrders(ctx context.Context, url string) error {
	regions := []string{"north", "south", "east", "west"}
	for id := range count {
		body := fmt.Sprintf(`{"id":%d,"customer":"customer-%d","region":%q,"cents":1200}`, id, id%17, regions[id%len(regions)])
		err := post(ctx, url, body)
		if err == nil && id%10 == 0 {
			err = post(ctx, url, body)
		}
		if err != nil {
			return err
		}
	}
	fmt.Println("posted", count, "orders, and every tenth of them again")
	return nil
}

func post(ctx context.Context, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusAccepted {
		return fmt.Errorf("post an order: %s", response.Status)
	}
	return nil
}

func tally(ctx context.Context, pool *pgxpool.Pool) (rows, orders int, err error) {
	err = pool.QueryRow(ctx, `SELECT count(*), count(DISTINCT order_id) FROM shipments`).Scan(&rows, &orders)
	return rows, orders, err
}

func awaitShipments(ctx context.Context, pool *pgxpool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for tick := time.Tick(50 * time.Millisecond); ; <-tick {
		_, orders, err := tally(ctx, pool)
		if err != nil {
			return fmt.Errorf("wait for the shipments: %w", err)
		}
		if orders == count {
			return nil
		}
	}
}

func check(ctx context.Context, pool *pgxpool.Pool) error {
	rows, orders, err := tally(ctx, pool)
	if err != nil {
		return err
	}
	if rows != count || orders != count {
		return fmt.Errorf("%d orders were posted, and there are %d shipments for %d of them", count, rows, orders)
	}
	fmt.Println("each of", count, "orders arrived once")
	return nil
}
