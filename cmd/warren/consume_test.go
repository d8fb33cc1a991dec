package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/testutil"
)

func (sh *shell) lagOf(group string) (total int64) {
	sh.t.Helper()
	for _, l := range decode[struct{ Lag int64 }](sh, "lag", "s", "--group", group) {
		total += l.Lag
	}
	return total
}

func TestConsumeFrom(t *testing.T) {
	sh := streamShell(t, 1)
	sameLines(t, sh.read())
	sh.ok("a\nb\n", "produce", "s")
	stored, err := time.Parse(time.RFC3339, decode[record](sh, "consume", "s", "--until-end", "--from", "last")[0].Timestamp)
	if err != nil {
		t.Fatal(err)
	}
	sh.ok("c\nd\n", "produce", "s") // Logging in again takes longer than a tick of the broker's clock.
	for from, want := range map[string]string{
		"first": "abcd", "last": "d", "next": "", "1": "bcd", "1h": "abcd",
		stored.Add(time.Millisecond).Format(time.RFC3339Nano): "cd",
	} {
		if got := strings.Join(sh.read("--from", from), ""); got != want {
			t.Errorf("--from %s: got %q, want %q", from, got, want)
		}
	}
	sh.ok("e\n", "produce", "s", "--filter-value", "eu")
	sameLines(t, sh.read("--filter", "eu", "--filter", "us"), "e")
	sh.fails(exitFailed, "nope", "", "consume", "nope")
	sh.fails(exitUsage, "s-7", "", "consume", "s", "--partition", "s-7")
}

func TestAGroupGoesOnExactlyAfterMax(t *testing.T) {
	sh := streamShell(t, 3)
	want := sh.fill(0, 1000)
	var got []string
	for _, n := range []int{1, 333, 500} {
		lines := sh.ok("", "consume", "s", "--group", "g", "--max", fmt.Sprint(n))
		got = append(got, lines...)
		if len(lines) != n {
			t.Errorf("--max %d printed %d", n, len(lines))
		}
	}
	if lag := sh.lagOf("g"); lag != 166 {
		t.Errorf("the lag is %d, want 166", lag)
	}
	sameLines(t, append(got, sh.read("--group", "g")...), want...)
	sameLines(t, sh.read("--group", "g"))
	if lag := sh.lagOf("g"); lag != 0 {
		t.Errorf("the lag is %d at the end", lag)
	}
}

func TestMembersShareAndHandOverOnASignal(t *testing.T) {
	sh := streamShell(t, 4)
	leaving := testutil.StartChild(t, realMain, "consume", "s", "--group", "g", "--url", sh.env["WARREN_URL"])
	want := sh.fill(0, 100)
	testutil.Eventually(t, "the first member", func() bool { return len(leaving.Lines()) == 100 })
	staying := sh.start(nil, "consume", "s", "--group", "g", "--log-level", "info", "--metrics-listen", "127.0.0.1:0")
	testutil.Eventually(t, "a share", func() bool { return strings.Count(staying.stderr.String(), "partition assigned") == 2 })
	staying.awaitPage("/healthz", "ok")

	want = append(want, sh.fill(100, 1000)...)
	if err := errors.Join(leaving.Signal(syscall.SIGTERM), leaving.Wait()); err != nil {
		t.Fatal(err)
	}
	want = append(want, sh.fill(1000, 1100)...)
	testutil.Eventually(t, "all messages", func() bool { return len(leaving.Lines())+len(staying.stdout.Lines()) >= len(want) })
	staying.awaitPage("/metrics", "warren_consumer_lag{")
	staying.interrupt()
	sameLines(t, append(leaving.Lines(), staying.wait(exitDone).stdout.Lines()...), want...)
	sameLines(t, sh.read("--group", "g"))
}

// brokenOutput takes no bytes.
type brokenOutput struct{ err error }

func (b brokenOutput) Write([]byte) (int, error) { return 0, b.err }

func TestWhatCannotBeWrittenIsNotCommitted(t *testing.T) {
	sh := streamShell(t, 2)
	want := sh.fill(0, 50)
	for cause, status := range map[error]int{syscall.ENOSPC: exitFailed, syscall.EPIPE: exitDone} {
		a := &cli.App{Stdout: brokenOutput{cause}, Stderr: io.Discard, Getenv: func(name string) string { return sh.env[name] }}
		if got := a.Execute(t.Context(), commands(a), []string{"consume", "s", "--group", "g"}); got != status {
			t.Errorf("%v: exited %d, want %d", cause, got, status)
		}
	}
	sameLines(t, sh.read("--group", "g"), want...)
}

type resetInfo struct {
	Partition string
	From, To  int64
}

func TestOffsetsReset(t *testing.T) {
	sh := streamShell(t, 2)
	sh.ok("a\nb\nc\n", "produce", "s", "--routing", "key", "--key", "0")
	sh.ok("x\ny\n", "produce", "s", "--routing", "key", "--key", "1")
	reset := func(flags ...string) []resetInfo {
		return decode[resetInfo](sh, append([]string{"offsets", "reset", "s", "--group", "g", "--create"}, flags...)...)
	}
	if got, want := reset("--to", "last", "--dry-run"), []resetInfo{{"s-0", 0, 3}, {"s-1", 0, 2}}; !slices.Equal(got, want) || sh.lagOf("g") != 5 {
		t.Errorf("a dry run gave %v, want %v and no change", got, want)
	}
	reset("--to", "last")
	sameLines(t, sh.read("--group", "g"))
	reset("--to", "1", "--partition", "0")
	sameLines(t, sh.read("--group", "g"), "b", "c")
	for _, to := range []string{"first", "2020-01-01T00:00:00+02:00"} {
		reset("--to", to)
		sameLines(t, sh.read("--group", "g", "--from", "next"), "a", "b", "c", "x", "y")
	}
	sh.expectLines(sh.ok("", "offsets", "reset", "s", "--group", "g", "--to", "0", "--partition", "s-1"), "PARTITION  FROM  TO", "s-1        2     0")
}

func TestLag(t *testing.T) {
	sh := streamShell(t, 2)
	sh.ok("a\nb\nc\n", "produce", "s", "--routing", "key", "--key", "0")
	sh.ok("", "consume", "s", "--group", "g", "--max", "1")
	sh.expectLines(sh.ok("", "lag", "s", "--group", "g", "--json"),
		`{"partition":"s-0","lag":2,"committed_offset":0,"last_offset":2}`,
		`{"partition":"s-1","lag":0,"committed_offset":null,"last_offset":null}`)

	j := sh.start(nil, "lag", "s", "--group", "g", "--watch", "--interval", "20ms", "--metrics-listen", "127.0.0.1:0")
	j.awaitPage("/healthz", "ok")
	j.awaitPage("/metrics", `messaging_destination_partition_id="s-0",messaging_system="rabbitmq"} 2`)
	sh.read("--group", "g")
	j.awaitPage("/metrics", `messaging_destination_partition_id="s-0",messaging_system="rabbitmq"} 0`)
	testutil.Eventually(t, "a table at rest", func() bool {
		return strings.Contains(strings.Join(strings.Fields(j.stdout.String()), " "), "total - - 0 0.0 0.0")
	})
	j.interrupt()
	j.wait(exitDone)
	sh.fails(exitFailed, "nope", "", "lag", "nope", "--group", "g", "--watch")
}
