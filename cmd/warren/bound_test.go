package main

import (
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil/amqptest"
)

func TestAStreamThatIsOnlyBoundIsNotDestroyed(t *testing.T) {
	for _, c := range []struct{ layout, stream, key string }{
		{"--partitions=2", "archive", "0"},
		{"--partitions=2", "orders-2026", "2026"},
		{"--binding-keys=eu,us", "orders-audit", "eu"},
	} {
		t.Run(c.stream, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Shared(t)
			sh := newShell(t, b)
			sh.ok("", "topology", "create", "orders", c.layout)
			sh.ok("", "topology", "create", c.stream, "--plain")
			sh.ok("kept\n", "produce", c.stream)
			amqptest.New(t, b, 0).Bind(c.stream, "orders", c.key)

			sh.fails(exitFailed, c.stream, "", "topology", "delete", "orders")
			sh.fails(exitFailed, c.stream, "", "topology", "alter", "orders", "--max-age", "1s", "--management-url", b.ManagementURL())
			sh.expectLines(sh.ok("", "consume", c.stream, "--until-end"), "kept")
			report := strings.Join(sh.ok("", "doctor", "orders"), "\n")
			if strings.Count(report, "may not be a partition") != 1 || !strings.Contains(report, "warn  stream   "+c.stream) {
				t.Errorf("doctor does not warn of that stream alone:\n%s", report)
			}
			sh.ok("", "topology", "delete", "orders", "--force")
			sh.fails(exitFailed, "no super stream", "", "topology", "show", c.stream)
		})
	}
}
