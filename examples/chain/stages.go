package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pgoffsets"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

type order struct {
	ID       int64  `json:"id"`
	Customer string `json:"customer"`
	Region   string `json:"region"`
	Cents    int64  `json:"cents"`
}

type shipment struct {
	Order  int64  `json:"order"`
	Region string `json:"region"`
}

// takeOrders saves each order and its message in one transaction.
func takeOrders(pool *pgxpool.Pool, outbox *pgoutbox.Outbox) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		var o order
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
		if err != nil || json.Unmarshal(body, &o) != nil || o.Customer == "" {
			http.Error(w, "the body must be an order with a customer", http.StatusBadRequest)
			return
		}
		err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, o.ID, o.Customer, o.Cents)
			if err != nil || tag.RowsAffected() == 0 { // No row: the client has sent this order before.
				return err
			}
			return outbox.Add(ctx, tx, superstream.Message{Key: o.Customer, Body: body})
		})
		if err != nil {
			log.Print(err)
			http.Error(w, "send the order again", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}
}

// route turns orders, which are keyed by customer, into shipments that are keyed by region.
func route(ctx context.Context, cluster *superstream.Cluster, orders, shipments string) error {
	p, err := pipeline.New(cluster, pipeline.Config{
		From: consumer.Config{Stream: orders, Group: "routing"},
		To:   producer.Config{Stream: shipments},
	})
	if err != nil {
		return err
	}
	return p.Run(ctx, pipeline.Typed(codec.JSON[order](), codec.JSON[shipment](),
		func(ctx context.Context, o order, _ *superstream.Delivery, out pipeline.TypedOutput[shipment]) error {
			return out.Send(ctx, o.Region, shipment{Order: o.ID, Region: o.Region})
		}))
}

// record writes shipments to the database in batches, each in one transaction with its offsets.
func record(ctx context.Context, cluster *superstream.Cluster, shipments string, store *pgoffsets.Store) error {
	c, err := consumer.New(cluster, consumer.Config{Stream: shipments, Group: "warehouse", Store: store})
	if err != nil {
		return err
	}
	batching := consumer.Batching{Messages: 5000, Wait: 200 * time.Millisecond}
	return c.RunSink(ctx, batching, store.Handler(func(ctx context.Context, tx pgx.Tx, batch []superstream.Delivery) error {
		rows := make([][]any, len(batch))
		for i, d := range batch {
			var s shipment
			if err := json.Unmarshal(d.Body, &s); err != nil {
				return consumer.BadMessage(err)
			}
			rows[i] = []any{s.Order, s.Region}
		}
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"shipments"}, []string{"order_id", "region"}, pgx.CopyFromRows(rows))
		return err
	}))
}
