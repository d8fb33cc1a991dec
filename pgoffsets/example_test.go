package pgoffsets_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/superstream"
)

func Example() {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	pool, err := pgxpool.New(ctx, "postgres://localhost/bank")
	if err == nil {
		defer pool.Close()
		err = applyPayments(ctx, cluster, pool)
	}
	log.Print(err)
}

func applyPayments(ctx context.Context, cluster *superstream.Cluster, pool *pgxpool.Pool) error {
	store, err := pgoffsets.New(pool, pgoffsets.Config{})
	if err != nil {
		return err
	}
	if err := store.CreateTable(ctx); err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: "payments", Group: "ledger", Store: store})
	if err != nil {
		return err
	}
	return c.RunBatch(ctx, store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		for _, d := range batch {
			account, _ := d.Key()
			if _, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance + $2 WHERE id = $1`, account, string(d.Body)); err != nil {
				return err
			}
		}
		return nil
	}))
}
