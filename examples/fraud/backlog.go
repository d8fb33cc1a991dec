package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

const honestAccounts, rounds = 200, 10

func main() { demo.Scratch(demonstrate) }

func demonstrate(ctx context.Context, cluster *superstream.Cluster, payments string) (err error) {
	s := streams{payments, payments + ".refunds", payments + ".accounts", payments + ".alerts"}
	for _, stream := range []string{s.refunds, s.accounts, s.alerts} {
		remove, err := demo.Another(ctx, cluster, stream, 3)
		if err != nil {
			return err
		}
		defer remove()
	}
	defer func() {
		_, failed := pipeline.DeleteJournals(context.WithoutCancel(ctx), cluster, payments, "fraud")
		err = errors.Join(err, failed)
	}()
	if err := fill(ctx, cluster, s); err != nil {
		return err
	}
	if err := detect(ctx, cluster, s); err != nil {
		return err
	}
	c, err := consumer.New(cluster, consumer.Config{Stream: s.alerts, StopAtEnd: true})
	if err != nil {
		return err
	}
	alerts := 0
	for d, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		key, _ := d.Key()
		fmt.Printf("%s: %s\n", key, d.Body)
		alerts++
	}
	fmt.Printf("%d alerts, and %d honest refunds\n", alerts, honestAccounts*rounds)
	return nil
}

// fill refunds each honest payment in full, as soon as it is confirmed.
func fill(ctx context.Context, cluster *superstream.Cluster, s streams) error {
	var honest []string
	for i := range honestAccounts {
		honest = append(honest, fmt.Sprint("account-", i))
	}
	const cents = `{"cents": 500}`
	type batch struct {
		stream, body string
		keys         []string
	}
	batches := slices.Concat(
		[]batch{{s.accounts, fmt.Sprintf(`{"max_payments": %d}`, rounds), append([]string{"greedy", "hasty"}, honest...)}},
		slices.Repeat([]batch{{s.payments, cents, append([]string{"hasty", "hasty"}, honest...)}, {s.refunds, cents, honest}}, rounds),
		[]batch{{s.payments, cents, []string{"greedy", "stranger"}}, {s.refunds, `{"cents": 900}`, []string{"greedy"}}},
	)
	producers := map[string]*producer.Producer{}
	for _, stream := range []string{s.accounts, s.payments, s.refunds} {
		p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
		if err != nil {
			return err
		}
		defer p.Close(ctx) // Each batch is flushed.
		producers[stream] = p
	}
	for _, b := range batches {
		for _, key := range b.keys {
			if err := producers[b.stream].Send(ctx, superstream.Message{Key: key, Body: []byte(b.body)}); err != nil {
				return err
			}
		}
		if err := producers[b.stream].Flush(ctx); err != nil {
			return err
		}
	}
	return nil
}
