package throughput

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/warren/warren/benchmarks/internal/rig"
)

const (
	nameCLI  = "warren-cli"
	cliLines = 4_000_000
)

// The command is timed from start to exit, against the library on as many
// messages.
func init() {
	l := usual
	l.messages = cliLines
	half := holds("half the library's rate", faster(rig.NameWarren, 0.5))

	produce := l.publishing("cli/produce", "cli").aiming(half)
	produce.contenders = append([]contender{{nameCLI, produceWithCLI}}, using(l.publish, rig.NameWarren)...)
	produce.prepare = func(ctx context.Context, s *rig.Stage) error {
		return errors.Join(buildCLI(ctx, s), writeLines(cliInput(s.Job), s.Scaled(cliLines), l.size))
	}
	register(produce)

	consume := l.consuming("cli/consume", "cli").aiming(half)
	consume.contenders = append([]contender{{nameCLI, l.consumeWithCLI}}, using(l.consume, rig.NameWarren)...)
	consume.prepare = func(ctx context.Context, s *rig.Stage) error { return errors.Join(buildCLI(ctx, s), l.fill(ctx, s)) }
	register(consume)
}

func cliPath(j rig.Job) string  { return filepath.Join(j.Dir, "warren.exe") }
func cliInput(j rig.Job) string { return filepath.Join(j.Dir, "input.txt") }

func buildCLI(ctx context.Context, s *rig.Stage) error {
	out, err := exec.CommandContext(ctx, "go", "build", "-o", cliPath(s.Job), "github.com/warren/warren/cmd/warren").CombinedOutput()
	if err != nil {
		return fmt.Errorf("build the warren command (run this from inside the module): %w: %s", err, out)
	}
	return nil
}

// writeLines writes lines of a key, a tab and a body.
func writeLines(path string, n, size int) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	w, keys, bodies := bufio.NewWriterSize(f, 1<<20), rig.MakeKeys(), rig.MakeBodies(size)
	for i := range n {
		fmt.Fprintf(w, "%s\t%s\n", keys[i%len(keys)], bodies[i%len(bodies)])
	}
	return errors.Join(w.Flush(), f.Close())
}

func runCLI(ctx context.Context, j rig.Job, m *meter, messages int64, stdout *os.File, args ...string) error {
	cmd := exec.CommandContext(ctx, cliPath(j), args...)
	cmd.Env = append(os.Environ(), "WARREN_URL="+strings.Join(j.URLs, ","))
	if strings.Contains(j.URLs[0], "+tls://") {
		cmd.Env = append(cmd.Env, "WARREN_TLS_CA="+j.CAFile)
	}
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	m.start()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	m.stop(messages)
	m.external = &usage{cpu: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
	return nil
}

func produceWithCLI(ctx context.Context, j rig.Job, m *meter) error {
	return runCLI(ctx, j, m, int64(j.Scaled(cliLines)), os.Stderr, "produce", j.Name, cliInput(j), "--key-separator", "\t")
}

// consumeWithCLI prints to a file, whose size shows that all was printed.
func (l load) consumeWithCLI(ctx context.Context, j rig.Job, m *meter) error {
	out, err := os.Create(filepath.Join(j.Dir, "output.txt"))
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	if err := runCLI(ctx, j, m, j.Stored.Total(), out, "consume", j.Name, "--until-end"); err != nil {
		return err
	}
	info, err := out.Stat()
	if want := j.Stored.Total() * int64(l.size+1); err == nil && info.Size() != want {
		return fmt.Errorf("it printed %d bytes, not %d", info.Size(), want)
	}
	return err
}
