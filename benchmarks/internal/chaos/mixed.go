package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
)

// buildCommand builds the warren command of a git revision, or of the checkout if that is empty.
func (g *groups) buildCommand(ctx context.Context, revision string) (path string, err error) {
	dir, err := os.MkdirTemp(g.scratch, "")
	if err != nil {
		return "", err
	}
	path = filepath.Join(dir, "warren")
	steps := [][]string{{"go", "build", "-o", path, "./cmd/warren"}}
	if revision != "" {
		archive := filepath.Join(dir, "source.tar")
		steps = [][]string{{"git", "archive", "--output", archive, revision}, {"tar", "-xf", archive, "-C", dir}, {"go", "-C", dir, "build", "-o", path, "./cmd/warren"}}
	}
	for _, step := range steps {
		if out, err := exec.CommandContext(ctx, step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%q, which needs the root of a git checkout: %w: %s", step, err, out)
		}
	}
	return path, nil
}

// allWork waits until every member has been handling messages for a while.
func (c *crew) allWork(ctx context.Context) bool {
	const steady = 3 * time.Second
	since := time.Now()
	return rig.Until(ctx, 30*time.Second, func() bool {
		events, recently := c.history(), time.Now().Add(-time.Second).UnixNano()
		idle := c.present()
		for i := len(events) - 1; i >= 0 && events[i].At > recently; i-- {
			idle = slices.DeleteFunc(idle, func(h *hand) bool { return events[i].Kind == ledger.Handled && h.number == events[i].Member })
		}
		if len(idle) > 0 {
			since = time.Now()
		}
		return time.Since(since) > steady
	})
}

// replace runs three of another kind of member, puts Warren's in their place one by one, and
// then goes back.
func (g *groups) replace(ctx context.Context, c *crew, kind string, joinOther func() error) error {
	const members = 3
	if err := c.flow(ctx, crewRate); err != nil {
		return err
	}
	steps, worked := 0, 0
	step := func(change func() error) error {
		err := change()
		steps++
		if c.allWork(ctx) {
			worked++
		}
		return err
	}
	for range members {
		if err := step(joinOther); err != nil {
			return err
		}
	}
	for _, join := range []func() error{func() error { return c.join(ctx, 1) }, joinOther} {
		for _, old := range c.present() {
			if err := errors.Join(step(join), step(old.leave)); err != nil {
				return err
			}
		}
	}
	skipped, repeated, err := c.account(ctx)
	g.report(worked == steps && skipped+repeated == 0, "%d members of %s are replaced by Warren's and back, on %d partitions: every member had work after %d of %d steps; %d skipped, %d repeated",
		members, kind, c.partitions, worked, steps, skipped, repeated)
	return err
}

func (g *groups) besideThePeer(ctx context.Context, c *crew) error {
	return g.replace(ctx, c, "the official client", func() error { return c.joinPeer(ctx) })
}

func (g *groups) besideARelease(ctx context.Context, c *crew) error {
	path, err := g.buildCommand(ctx, g.release)
	if err != nil {
		return err
	}
	return g.replace(ctx, c, g.release, func() error { return c.joinCommand(ctx, path) })
}
