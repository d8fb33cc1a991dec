// Package streams holds the commands that work with super streams.
package streams

import (
	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
)

type app struct{ *cli.App }

// Commands returns warren topology, produce, consume, copy, redrive, group, lag, offsets, top and doctor.
func Commands(shared *cli.App) []*cobra.Command {
	a := &app{shared}
	commands := []*cobra.Command{
		a.topologyCommand(), a.produceCommand(), a.consumeCommand(), a.copyCommand(), a.redriveCommand(),
		a.groupCommand(), a.lagCommand(), a.offsetsCommand(), a.journalCommand(), a.stateCommand(), a.topCommand(), a.doctorCommand(),
	}
	a.addCompletions(commands)
	return commands
}
