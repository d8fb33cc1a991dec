// Retry moves a payment that fails to a second stream, tries it again there after a delay,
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

	first := consumer.Config{
		Stream: payments, Group: "charging",
		OnFailure: consumer.FailurePolicy{Retries: 2, Then: consumer.DeadLetter, DeadLetterStream: later},
	}
	second := consumer.Config{
		Stream: later, Group: "charging",
		OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: failed},
	}

	// A service would run the first two side by side, and without end.
	if err := drain(ctx, cluster, first, charge); err != nil {
		return err
	}
	if err := drain(ctx, cluster, second, after(time.Second, charge)); err != nil {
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

// after holds each message until it has been in its stream for delay.
func after(delay time.Duration, handle consumer.Handler) consumer.Handler {
	return func(ctx context.Context, d *superstream.Delivery) error {
		select {
		case <-time.After(time.Until(d.Timestamp.Add(delay))):
			return handle(ctx, d)
		case <-ctx.Done():
			return consumer.Outage(ctx.Err()) // The message is not at fault.
		}
	}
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
		err = errors.Join(err, p.Send(ctx, superstream.Message{Key: body, Body: []byte(body)}))
	}
	return errors.Join(err, p.Close(ctx))
}
