package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/warren/warren/superstream"
)

func init() {
	register(func(a *app) *cobra.Command {
		return group("queue", "Publish to and ingest from classic and quorum queues",
			"  warren queue publish users.jsonl --queue users --declare\n  warren queue ingest --config ingest.yaml",
			a.queuePublishCommand(), a.monitored(a.queueIngestCommand()))
	})
}

// configAsUsage makes a setting that the library refuses exit 2.
func configAsUsage(err error) error {
	if errors.Is(err, superstream.ErrConfig) {
		return usageError{err}
	}
	return err
}
