package main

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// triggers is a log that calls a function at each line that has its text.
type triggers map[string]func()

func (on triggers) Write(line []byte) (int, error) {
	for text, do := range on {
		if bytes.Contains(line, []byte(text)) {
			do()
		}
	}
	return len(line), nil
}

func TestAChosenRedriveThatCouldNotCommitSendsNothingTwice(t *testing.T) {
	t.Parallel()
	e := streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{Nodes: 1, Listen: true}))
	e.Declare("dead", 0)
	e.Declare("back", 0)
	p := e.Producer(producer.Config{Stream: "dead"})
	for n, header := range []string{"x-failed-partition", "x-failed-omitted", "x-failed-partition"} {
		letter := streamtest.Numbered(n)
		letter.Properties = &superstream.Properties{Headers: map[string]any{header: "p"}}
		e.Must(p.SendWait(e.Ctx, letter))
	}
	sh := newShell(t, nil)
	sh.env["WARREN_URL"] = e.Fake.URLs()[0]
	const chosen = "redrive dead --to back --from 0"

	skipping, cut := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(cut) })
	defer release()
	restart := sync.OnceFunc(e.Fake.Nodes()[0].Start)
	log := triggers{"message skipped": sync.OnceFunc(func() { close(skipping); <-cut }), "giving up the partition": restart}
	a := &cli.App{Stdout: new(testutil.Buffer), Stderr: log, Getenv: func(name string) string { return sh.env[name] }}
	run := testutil.Go(t, func(ctx context.Context) error {
		if status := a.Execute(ctx, commands(a), strings.Fields(chosen)); status != exitFailed {
			t.Errorf("it exited %d", status)
		}
		return nil
	})
	<-skipping
	testutil.Eventually(t, "the first letter to be stored", func() bool { return e.Stored("back").Len() == 1 })
	e.Fake.Nodes()[0].Kill()
	run.Cancel()
	release()
	e.Must(run.Wait())
	restart()

	sh.says(exitDone, chosen)
	sh.says(exitDone, "redrive dead --to back", "0 messages sent")
	testutil.Equal(t, e.Stored("back").Numbers(), 0, 2)
}
