// Retry tries a payment that fails again after a delay, while the others go on,
// and moves what still fails to a dead-letter stream.
//
//	go run ./examples/retry
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func main() { demo.Scratch(run) }

func run(ctx context.Context, cluster *superstream.Cluster, payments string) error {
	later, failed := payments+"-later", payments+"-failed"
	for _, stream := range []string{later, failed} {
		remove, err := demo.Another(ctx, cluster, stream, 1)
		if err != nil {
			return err
		}
		defer remove()
	}
	if err := send(ctx, cluster, payments, "good", "busy", "declined"); err != nil {
		return err
	}

	// A service would run until it is stopped. This one ends at its first dead letter.
	running, stop := context.WithCancel(ctx)
	defer stop()
	c, err := consumer.New(cluster, consumer.Config{
		Stream: payments, Group: "charging",
		OnFailure: consumer.FailurePolicy{
			Retries: 2,
			Delay:   time.Second, DelayedRetries: 2, RetryStream: later,
			Then: consumer.DeadLetter, DeadLetterStream: failed,
			Report: func(context.Context, *consumer.HandlerError) { stop() },
		},
	})
	if err != nil {
		return err
	}
	if err := c.Run(running, charge); err != nil {
		return err
	}
	return drain(ctx, cluster, consumer.Config{Stream: failed}, func(_ context.Context, d *superstream.Delivery) error {
		properties, err := d.Properties()
		if err == nil {
			fmt.Printf("failed for good: %s\nreason: %s\n", d.Body, properties.Headers["x-failed-reason"])
		}
		return err
	})
}

var busyTries atomic.Int64

func charge(_ context.Context, d *superstream.Delivery) error {
	switch string(d.Body) {
	case "declined":
		return errors.New("the card was declined")
	case "busy":
		if busyTries.Add(1) <= 3 {
			return errors.New("the account is locked")
		}
	}
	fmt.Printf("charged: %s\n", d.Body)
	return nil
}

func drain(ctx context.Context, cluster *superstream.Cluster, cfg consumer.Config, handle consumer.Handler) error {
	cfg.StopAtEnd = true
	c, err := consumer.New(cluster, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx, handle)
}

func send(ctx context.Context, cluster *superstream.Cluster, stream string, bodies ...string) error {
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream})
	if err != nil {
		return err
	}
	for _, body := range bodies {
		err = errors.Join(err, p.Send(ctx, superstream.Message{Key: "acme", Body: []byte(body)}))
	}
	return errors.Join(err, p.Close(ctx))
}
