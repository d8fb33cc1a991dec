// Command warren works with RabbitMQ super streams, queues and shovels from
// the shell. Run it with --help, or see docs/cli.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/cmd/warren/internal/queues"
	"github.com/warren/warren/cmd/warren/internal/shovels"
	"github.com/warren/warren/cmd/warren/internal/streams"
)

func main() {
	// A closed pipe becomes a write error, so that a command can stop in order.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once, unless it comes with the first, as timeout(1) sends it.
	context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, stop) })
	a := &cli.App{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}
	os.Exit(a.Execute(ctx, commands(a), os.Args[1:]))
}

func commands(a *cli.App) []*cobra.Command {
	return append(streams.Commands(a), queues.Command(a), shovels.Command(a), a.ContextCommand())
}
