package consumer_test

import (
	"context"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestKeyFromGivesOtherClientsMessagesTheirKeys(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Declare("dead", 0)
		account := &superstream.Properties{Headers: map[string]any{"account": "acme"}}
		p := e.Producer(producer.Config{Stream: "s"})
		for _, msg := range []superstream.Message{{Properties: account}, {}, {Key: "own"}, {Key: "own", Properties: account}, {}} {
			e.Must(p.Send(e.Ctx, msg))
		}
		e.Must(p.Flush(e.Ctx))
		want := []string{"acme", "", "own", "acme", ""}

		var got []string
		note := func(_ context.Context, d *delivery) error {
			key, _ := d.Key()
			got = append(got, key)
			return nil
		}
		cfg := consumer.Config{Stream: "s", KeyFrom: "header:account", StopAtEnd: true, ReuseBuffers: true, BatchSize: 2}
		e.Must(e.Consumer(cfg).Run(e.Ctx, note))
		testutil.Equal(e.T, got, want...)

		got = nil
		e.Must(e.Consumer(cfg).RunChunks(e.Ctx, func(ctx context.Context, chunk *consumer.Chunk) error {
			for chunk.Next() {
				key, _ := chunk.Key()
				got = append(got, string(key))
				_ = note(ctx, new(chunk.Delivery()))
				testutil.Equal(e.T, got[len(got)-1:], string(key))
				got = got[:len(got)-1]
			}
			return nil
		}))
		testutil.Equal(e.T, got, want...)

		got, cfg.OnFailure = nil, consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}
		e.Must(e.Consumer(cfg).Run(e.Ctx, func(context.Context, *delivery) error { return errBad }))
		e.Must(e.Consumer(consumer.Config{Stream: "dead", StopAtEnd: true}).Run(e.Ctx, note))
		testutil.Equal(e.T, got, want...)

		_, err := consumer.New(e.Cluster, consumer.Config{Stream: "s", KeyFrom: "account"})
		testutil.Fails(e.T, err, superstream.ErrConfig, "KeyFrom", "header:NAME")
	})
}
