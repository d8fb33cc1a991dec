// Postgres applies payments to accounts exactly once, although the first run of
// its handler fails halfway. It works in a schema of its own, which it drops.
//
//	DATABASE_URL=postgres://... go run ./examples/postgres
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func main() {
	if os.Getenv("DATABASE_URL") == "" {
		log.Fatal("DATABASE_URL is not set: name a PostgreSQL database in it")
	}
	demo.Scratch(run)
}

func run(ctx context.Context, cluster *superstream.Cluster, stream string) (err error) {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, `CREATE SCHEMA warren_example; CREATE TABLE warren_example.accounts (id text PRIMARY KEY, balance bigint)`); err != nil {
		return err
	}
	defer func() {
		_, dropErr := pool.Exec(context.WithoutCancel(ctx), `DROP SCHEMA warren_example CASCADE`)
		err = errors.Join(err, dropErr)
	}()
	if err := pay(ctx, cluster, stream, 1000); err != nil {
		return err
	}

	store, err := pgoffsets.New(pool, pgoffsets.Config{Schema: "warren_example"})
	if err != nil {
		return err
	}
	if err := store.CreateTable(ctx); err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: stream, Group: "ledger", Store: store, BatchSize: 50, StopAtEnd: true})
	if err != nil {
		return err
	}
	for _, crashAt := range []int64{120, -1} {
		err = c.RunBatch(ctx, store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
			for _, d := range batch {
				if d.Offset == crashAt {
					return errors.New("a planned failure")
				}
				account, _ := d.Key()
				if _, err := tx.Exec(ctx, `INSERT INTO warren_example.accounts AS a VALUES ($1, $2)
					ON CONFLICT (id) DO UPDATE SET balance = a.balance + $2`, account, string(d.Body)); err != nil {
					return err
				}
			}
			return nil
		}))
		fmt.Println("the run ended with error:", err)
	}
	var total int
	err = errors.Join(err, pool.QueryRow(ctx, `SELECT sum(balance)::bigint FROM warren_example.accounts`).Scan(&total))
	fmt.Println("1000 payments of 5 add up to", total)
	return err
}

func pay(ctx context.Context, cluster *superstream.Cluster, stream string, payments int) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
	if err != nil {
		return err
	}
	for n := 0; n < payments && err == nil; n++ {
		err = p.Send(ctx, superstream.Message{Key: fmt.Sprint("account-", n%20), Body: []byte("5")})
	}
	return errors.Join(err, p.Close(ctx))
}
