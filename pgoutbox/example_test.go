package pgoutbox_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
)

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	cluster, err := superstream.Connect(ctx, superstream.Config{})
	if err != nil {
		log.Print(err)
		return
	}
	defer cluster.Close()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err == nil {
		defer pool.Close()
		err = placeOrder(ctx, cluster, pool, "customer-7", []byte(`{"cents":1200}`))
	}
	log.Print(err)
}

func placeOrder(ctx context.Context, cluster *superstream.Cluster, pool *pgxpool.Pool, customer string, order []byte) error {
	group, ctx := errgroup.WithContext(ctx)
	outbox, err := pgoutbox.New(pool, pgoutbox.Config{Stream: "orders"})
	if err != nil {
		return err
	}
	if err := outbox.CreateTable(ctx); err != nil {
		return err
	}
	group.Go(func() error { return outbox.Relay(ctx, cluster) })

	group.Go(func() error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `INSERT INTO orders (customer, details) VALUES ($1, $2)`, customer, order); err != nil {
				return err
			}
			return outbox.Add(ctx, tx, superstream.Message{Key: customer, Body: order})
		})
	})
	return group.Wait()
}
