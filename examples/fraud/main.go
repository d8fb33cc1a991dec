// Fraud joins payments, refunds and a table of accounts, all keyed by account, and sends alerts.
//
//	go run ./examples/fraud
//
// It makes up a backlog with three frauds in it, and prints the alerts. It starts a throwaway
// broker unless WARREN_URL names one.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

type account struct {
	// MaxPayments is the most that the account may make in five minutes.
	MaxPayments int `json:"max_payments"`
}

type transfer struct {
	Cents int64 `json:"cents"`
}

type streams struct{ payments, refunds, accounts, alerts string }

func detect(ctx context.Context, cluster *superstream.Cluster, s streams) error {
	accounts := state.Value("accounts", codec.JSON[account]())
	balance := state.Value("balance", codec.JSON[int64]())
	recent := state.Window("recent", codec.JSON[int](), state.Windowing[int]{Size: 5 * time.Minute, Every: time.Minute})

	refund := func(ctx context.Context, t transfer, _ *superstream.Delivery, alerts pipeline.TypedOutput[string]) error {
		out := alerts.Output
		if paid := balance.Get(out); t.Cents > paid {
			return alerts.Send(ctx, out.Key(), fmt.Sprintf("a refund of %d is more than the balance of %d", t.Cents, paid))
		}
		balance.Set(out, balance.Get(out)-t.Cents)
		return nil
	}
	pay := func(ctx context.Context, t transfer, _ *superstream.Delivery, alerts pipeline.TypedOutput[string]) error {
		out := alerts.Output
		balance.Set(out, balance.Get(out)+t.Cents)
		recent.Update(out, func(n int) int { return n + 1 })
		switch count := recent.Open(out)[0].Value; { // The oldest window reaches furthest back.
		case !accounts.Has(out):
			return alerts.Send(ctx, out.Key(), "a payment from an unknown account")
		case count == accounts.Get(out).MaxPayments+1:
			return alerts.Send(ctx, out.Key(), fmt.Sprintf("%d payments within five minutes", count))
		}
		return nil
	}

	p, err := pipeline.New(cluster, pipeline.Config{
		From: consumer.Config{Stream: s.payments, Group: "fraud", StopAtEnd: true}, // A service would leave StopAtEnd out.
		With: []pipeline.Source{
			{Stream: s.refunds, Handle: pipeline.Typed(codec.JSON[transfer](), codec.String(), refund)},
			{Stream: s.accounts, Table: accounts},
		},
		To:    producer.Config{Stream: s.alerts},
		State: []state.Spec{balance, recent},
	})
	if err != nil {
		return err
	}
	return p.Run(ctx, pipeline.Typed(codec.JSON[transfer](), codec.String(), pay))
}
