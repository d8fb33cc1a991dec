// Package queues holds warren queue, which publishes to and ingests from AMQP 0-9-1 queues.
package queues

import (
	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
)

type app struct{ *cli.App }

// Command returns warren queue.
func Command(shared *cli.App) *cobra.Command {
	a := &app{shared}
	return cli.Group("queue", "Publish to and ingest from classic and quorum queues",
		"  warren queue publish users.jsonl --queue users --declare\n  warren queue ingest --config ingest.yaml",
		a.queuePublishCommand(), a.Monitored(a.queueIngestCommand()))
}
