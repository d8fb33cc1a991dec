package streams

import (
	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/pipeline"
)

func (a *app) redriveCommand() *cobra.Command {
	var t transfer
	cmd := &cobra.Command{
		Use:   "redrive DEAD-LETTERS --to NAME",
		Short: "Send dead letters back, once each",
		Long: `Send the messages of a dead-letter stream to NAME with their own keys, and without their x-failed headers.
It stops after those that existed at its start. Each is sent exactly once, so the next run sends only newer ones.`,
		Example: "  warren redrive invoices-dead --to invoices",
		Args:    cli.Arguments("DEAD-LETTERS"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.check(cmd); err != nil {
				return err
			}
			if t.cfg.To.Stream == "" {
				return cli.Usagef("--to is empty")
			}
			t.cfg.From.Stream, t.cfg.From.StopAtEnd = args[0], true
			return a.transfer(cmd.Context(), &t, "redrive-to-"+t.cfg.To.Stream, pipeline.Redrive)
		},
	}
	t.bind(cmd, "redrive-to-NAME")
	cmd.Flags().StringVar(&t.cfg.To.Stream, "to", "", "the stream `NAME` that gets them")
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", a.Complete(streamNames))
	return a.Monitored(cmd)
}
