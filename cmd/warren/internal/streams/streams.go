// Package streams holds the commands that work with super streams.
package streams

import (
	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
)

type app struct{ *cli.App }

// Commands returns warren topology, produce, consume, lag, offsets and doctor.
func Commands(shared *cli.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{a.topologyCommand(), a.produceCommand(), a.consumeCommand(), a.lagCommand(), a.offsetsCommand(), a.doctorCommand()}
}
