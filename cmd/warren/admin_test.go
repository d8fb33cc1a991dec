package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

// managedShell returns a shell on the shared broker, with its management URL.
func managedShell(t *testing.T) (*shell, *brokertest.Broker) {
	t.Helper()
	t.Parallel()
	b := brokertest.Shared(t)
	sh := newShell(t, b)
	sh.env["WARREN_MANAGEMENT_URL"] = b.ManagementURL()
	return sh, b
}

// words gives a table's rows with single spaces.
func words(lines []string) []string {
	for i, line := range lines {
		lines[i] = strings.Join(strings.Fields(line), " ")
	}
	return lines
}

type streamInfo struct {
	Name       string
	Partitions int
	Plain      bool
	Messages   int64
	MaxAge     int64 `json:"max_age_seconds"`
	MaxBytes   int64 `json:"max_bytes"`
}

func TestListAlterAndGrow(t *testing.T) {
	sh, _ := managedShell(t)
	sh.expectLines(sh.ok("", "topology", "list", "--json"))
	sh.ok("", "topology", "create", "s", "--partitions", "2", "--max-age", "7d", "--max-bytes", "10GB", "--replicas", "1")
	sh.ok("", "topology", "create", "k", "--binding-keys", "eu")
	sh.ok("", "topology", "create", "p/\x1b[2J?", "--plain")
	sh.fill(0, 40)
	testutil.Equal(t, decode[streamInfo](sh, "topology", "list"),
		streamInfo{"k", 1, false, 0, 0, 0}, streamInfo{"p/\x1b[2J?", 1, true, 0, 0, 0}, streamInfo{"s", 2, false, 40, 7 * 86400, 10e9})

	testutil.Equal(t, decode[streamInfo](sh, "topology", "alter", "s", "--max-age", "48h"), streamInfo{"s", 2, false, 0, 2 * 86400, 10e9})
	sh.ok("", "topology", "alter", "k", "--max-bytes", "1GiB")
	sh.ok("", "topology", "alter", "p/\x1b[2J?", "--max-age", "90m")
	sh.fails(exitDone, "max age 2d, max bytes 10GB", "", "topology", "grow", "s", "--partitions", "3")
	sh.expectLines(sh.ok("", "topology", "grow", "k", "--binding-keys", "eu,us", "--json"), `{"partition":"k-us"}`)
	sh.expectLines(words(sh.ok("", "topology", "list")),
		"NAME KIND PARTITIONS MESSAGES MAX AGE MAX BYTES", "k super 2 0 - 1GiB", `p/\u001b[2J? plain 1 0 1h30m -`, "s super 3 40 2d 10GB")
	if got := decode[streamInfo](sh, "topology", "show", "s"); len(got) != 3 || got[2].MaxAge != 2*86400 {
		t.Errorf("show gave %+v", got)
	}
	sh.fails(exitFailed, "nope", "", "topology", "alter", "nope", "--max-age", "1h")
	sh.fails(exitFailed, "nope", "", "topology", "grow", "nope", "--partitions", "2")

	sh.ok("", "topology", "delete", "s")
	sh.ok("", "topology", "create", "s", "--partitions", "1")
	if got := decode[streamInfo](sh, "topology", "show", "s"); got[0].MaxAge != 0 {
		t.Errorf("a new stream has the retention of a deleted one: %+v", got)
	}
	sh.expectLines(sh.ok("", "__complete", "consume", ""), "k", "s", ":4")

	sh.env["WARREN_MANAGEMENT_URL"] = strings.Replace(sh.env["WARREN_MANAGEMENT_URL"], "@", "s3cret@", 1)
	if said := sh.fails(exitFailed, "password", "", "topology", "list", "--log-level", "debug"); strings.Contains(said, "s3cret") {
		t.Errorf("the password is in %q", said)
	}
}

type seatInfo struct {
	Stream, Group, Partition string
	Owner                    *string
	Members                  int
	Lag                      int64
	Age                      *float64 `json:"age_seconds"`
}

func TestGroupsAreListedDescribedAndWatched(t *testing.T) {
	sh, _ := managedShell(t)
	sh.ok("", "topology", "create", "s", "--partitions", "2")
	sh.ok("a\nb\nc\n", "produce", "s", "--routing", "key", "--key", "1")
	const stopped = "stopped\x1b[2J"
	sh.ok("", "consume", "s", "--group", stopped, "--max", "1", "--from", "0")
	sh.ok("", "topology", "create", "empty", "--plain")
	sh.start(nil, "consume", "empty", "--group", "idle")
	member := sh.start(nil, "consume", "s", "--group", "running")

	testutil.Eventually(t, "owners", func() bool {
		seats := decode[seatInfo](sh, "group", "describe", "s", "running")
		return !slices.ContainsFunc(seats, func(s seatInfo) bool {
			return s.Owner == nil || !strings.HasPrefix(*s.Owner, "warren@") || s.Lag > 0 || s.Age != nil
		})
	})
	testutil.Eventually(t, "the idle group", func() bool { return len(decode[seatInfo](sh, "group", "list", "empty")) == 1 })
	testutil.Equal(t, decode[seatInfo](sh, "group", "list", "s"), seatInfo{Group: "running", Members: 1}, seatInfo{Group: stopped, Lag: 2})
	sh.expectLines(words(sh.ok("", "group", "list", "s")), "GROUP MEMBERS OWNED LAG", "running 1 2/2 0", `stopped\u001b[2J 0 0/2 2`)
	if got := sh.ok("", "group", "describe", "s", stopped, "--json"); !strings.HasPrefix(got[1], `{"partition":"s-1","owner":null,"lag":2,`) || strings.Contains(got[1], `"age_seconds":null`) {
		t.Errorf("got %q", got)
	}
	sh.expectLines(sh.ok("", "__complete", "lag", "s", "--group", "r"), "running", ":4")
	sh.expectLines(sh.ok("", "__complete", "group", "describe", "s", "r"), "running", ":4")

	sh.expectLines(words(sh.ok("", "lag", "--all")), "STREAM GROUP LAG", "empty idle 0", "s running 0", `s stopped\u001b[2J 2`)
	if got := decode[seatInfo](sh, "lag", "s", "--all"); len(got) != 4 || got[3] != (seatInfo{Stream: "s", Group: stopped, Partition: "s-1", Lag: 2}) {
		t.Errorf("got %+v", got)
	}
	sh.fails(exitFailed, "stopped", "", "lag", "--all", "--max-lag", "1")
	if got := decode[seatInfo](sh, "top", "s", "--once"); len(got) != 3 || got[1].Members != 1 || got[2].Lag != 2 {
		t.Errorf("top gave %+v", got)
	}
	if got := strings.Join(sh.ok("", "top", "--once"), "\n"); !strings.Contains(got, "1 member: warren@") || !strings.Contains(got, "not running") || strings.Contains(got, "\x1b") {
		t.Errorf("top printed %q", got)
	}

	exporter := sh.start(nil, "lag", "--all", "--watch", "--interval", "50ms", "--metrics-listen", "127.0.0.1:0")
	series := func(group string, lag int) string {
		return fmt.Sprintf(`group_name=%q,messaging_destination_name="s",messaging_destination_partition_id="s-1",messaging_system="rabbitmq"} %d`, group, lag)
	}
	exporter.awaitPage("/metrics", series("running", 0))
	sh.ok("", "offsets", "reset", "s", "--group", "later", "--to", "2", "--create")
	exporter.awaitPage("/metrics", series("later", 1))
	exporter.interrupt()
	member.interrupt()
	exporter.wait(exitDone)
	member.wait(exitDone)

	for _, args := range [][]string{{"group", "list", "nope"}, {"group", "describe", "nope", "g"}, {"lag", "nope", "--all"}, {"top", "nope"}} {
		sh.fails(exitFailed, "nope", "", args...)
	}
}

func TestEveryTableShowsControlCharactersAsText(t *testing.T) {
	sh, _ := managedShell(t)
	const name, shown = "a\x1b[2J\t\u202e", `a\u001b[2J\u0009\u202e`
	sh.ok("", "topology", "create", name, "--partitions", "1")
	sh.ok("x\n", "produce", name)
	for _, args := range [][]string{
		{"offsets", "reset", name, "--group", name, "--to", "first", "--create"}, {"topology", "list"}, {"topology", "show", name},
		{"topology", "alter", name, "--max-age", "1h"}, {"group", "list", name}, {"group", "describe", name, name},
		{"lag", name, "--group", name}, {"lag", "--all"}, {"top", "--once"}, {"doctor", name},
	} {
		j := sh.start(nil, args...).wait(exitDone)
		if out := j.stdout.String(); !strings.Contains(out, shown) || strings.ContainsAny(out, "\x1b\t\u202e") || strings.ContainsAny(j.stderr.String(), "\x1b\u202e") {
			t.Errorf("warren %q printed %q and said %q", args, out, &j.stderr)
		}
	}
}

func TestThresholdsAndTopNeedNoManagementURL(t *testing.T) {
	sh := streamShell(t, 2)
	sh.fill(0, 10)
	lag := []string{"lag", "s", "--group", "g"}
	sh.ok("", append(lag, "--max-lag", "10", "--max-age", "1h")...)
	sh.fails(exitFailed, "10 behind", "", append(lag, "--max-lag", "9")...)
	sh.fails(exitFailed, "--max-age", "", append(lag, "--max-age", "1ms", "--watch", "--interval", "10ms")...)
	if got := decode[seatInfo](sh, append(lag, "--max-age", "1h")...); got[0].Age == nil {
		t.Errorf("got %+v", got)
	}
	if got := decode[seatInfo](sh, "top", "s", "--group", "g", "--once"); len(got) != 2 || got[1].Lag != 10 {
		t.Errorf("top gave %+v", got)
	}
	sh.read("--group", "g")
	sh.ok("", append(lag, "--max-lag", "0", "--max-age", "1ms")...)
	sh.expectLines(sh.ok("", "__complete", "consume", ""), ":4")
}

func TestResetIsRefusedWhileTheGroupRuns(t *testing.T) {
	sh := streamShell(t, 3)
	want := sh.fill(0, 30)
	member := sh.start(nil, "consume", "s", "--group", "g", "--log-level", "info")
	testutil.Eventually(t, "the commits", func() bool { return sh.lagOf("g") == 0 })
	reset := []string{"offsets", "reset", "s", "--group", "g", "--to", "first"}
	sh.fails(exitFailed, "--force", "", reset...)
	sh.ok("", append(reset, "--dry-run")...)
	if lag := sh.lagOf("g"); lag != 0 || strings.Contains(member.stderr.String(), "revoked") {
		t.Errorf("the lag is %d, and the member said:\n%s", lag, &member.stderr)
	}
	if got := decode[resetInfo](sh, append(reset, "--force")...); len(got) != 3 {
		t.Errorf("--force gave %v", got)
	}
	member.interrupt()
	member.wait(exitDone)
	sh.ok("", reset...)
	sameLines(t, sh.read("--group", "g"), want...)
	sh.fails(exitFailed, "nope", "", "offsets", "reset", "nope", "--group", "g", "--to", "first")
}
