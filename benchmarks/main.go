// Command benchmarks measures Warren beside the official client and a no-work
// ceiling, and checks both clients under faults. See docs/performance.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/warren/warren/benchmarks/internal/chaos"
	"github.com/warren/warren/benchmarks/internal/figures"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/soak"
	"github.com/warren/warren/benchmarks/internal/throughput"
)

func main() {
	rig.ServeIfWorker()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal skips the cleaning up
	cmd := throughput.Command()
	cmd.AddCommand(figures.Command(), chaos.Command(), chaos.PromisesCommand(), soak.Command())
	if cmd.ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
