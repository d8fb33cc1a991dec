package e2e

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

// It is not parallel, since it changes the process's logger.
func TestWarningsGoToTheDefaultLogger(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 1)
		cluster, err := superstream.Connect(e.Ctx, superstream.Config{URLs: e.Fake.URLs(), Dial: e.Fake.Dial})
		e.Must(err)
		defer cluster.Close()

		var said testutil.Buffer
		before, flags := slog.Default(), log.Flags()
		defer func() { slog.SetDefault(before); log.SetOutput(os.Stderr); log.SetFlags(flags) }()
		slog.SetDefault(slog.New(slog.NewTextHandler(&said, &slog.HandlerOptions{Level: slog.LevelDebug})))

		c, err := consumer.New(cluster, consumer.Config{Stream: "s", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.Skip}})
		e.Must(err)
		e.Must(c.Run(e.Ctx, func(context.Context, *superstream.Delivery) error { return errors.New("bad invoice") }))
		if got := said.String(); !strings.Contains(got, "message skipped") || strings.Count(got, "\n") != 1 {
			e.T.Fatalf("the default logger should have the skip and nothing else: %q", got)
		}
	})
}
