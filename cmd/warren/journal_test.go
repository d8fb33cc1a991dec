package main

import (
	"strings"
	"testing"

	"github.com/warren/warren/topology"
)

func TestJournalsAreCreatedHiddenAndDeleted(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 2)
	e.Declare("s-1.x", 0)
	journalsIn := func(args ...string) int {
		return strings.Count(strings.Join(sh.ok("", args...), "\n"), "warren-journal.")
	}
	want := func(n int, args ...string) {
		t.Helper()
		if got := journalsIn(args...); got != n {
			t.Errorf("warren %q names %d journals, want %d", args, got, n)
		}
	}
	want(2, "journal", "create", "s", "g")
	want(0, "journal", "create", "s", "g")
	want(0, "topology", "list")
	want(0, "top", "--once")
	want(2, "topology", "list", "--journals")
	want(2, "top", "--once", "--json", "--journals")
	want(1, "journal", "delete", "s", "g", "--partition", "1")
	want(1, "journal", "delete", "s", "g")
	want(0, "topology", "list", "--journals")
	sh.says(1, "journal create nowhere g", "nowhere")

	e.Declare("copied", 1)
	e.Fill("s", 0, 10)
	sh.ok("", "copy", "s", "copied", "--until-end")
	want(0, "topology", "list", "--journals")

	want(2, "journal", "create", "s", "g")
	other := sh.ok("", "journal", "create", "s-1.x", "g")
	sh.ok("", "topology", "delete", "s")
	want(1, "topology", "list", "--journals")
	_, err := topology.Discover(e.Ctx, e.Cluster, other[0])
	e.Must(err)

	sh.says(1, "topology delete "+other[0], "is a journal", "warren journal delete")
	e.Must(topology.Delete(e.Ctx, e.Cluster, "s-1.x"))
	sh.says(1, "journal delete s-1.x g", "topology delete --force")
	want(1, "topology", "list", "--journals")
	sh.ok("", "topology", "delete", "--force", other[0])
	want(0, "topology", "list", "--journals")
}
