package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// streamShell returns a shell on the shared broker, with a super stream "s".
func streamShell(t *testing.T, partitions int) *shell {
	t.Helper()
	t.Parallel()
	sh := newShell(t, brokertest.Shared(t))
	sh.ok("", "topology", "create", "s", "--partitions", fmt.Sprint(partitions))
	return sh
}

// numbered gives input with the key "kN" and the body N, and the bodies, sorted.
func numbered(from, to int) (input string, bodies []string) {
	var b strings.Builder
	for n := from; n < to; n++ {
		bodies = append(bodies, fmt.Sprintf("%06d", n))
		fmt.Fprintf(&b, "k%d:%06d\n", n%17, n)
	}
	return b.String(), bodies
}

// fill stores numbered messages in "s", and returns their bodies.
func (sh *shell) fill(from, to int) []string {
	sh.t.Helper()
	input, bodies := numbered(from, to)
	sh.ok(input, "produce", "s", "--key-separator", ":")
	return bodies
}

// read runs consume to the end of "s".
func (sh *shell) read(flags ...string) []string {
	sh.t.Helper()
	return sh.ok("", append([]string{"consume", "s", "--until-end"}, flags...)...)
}

// sameLines compares lines in any order.
func sameLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		t.Errorf("got %d lines, want %d:\n%.300s\n%.300s", len(got), len(want), fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	}
}

// record is a line of consume --json.
type record struct {
	Partition, Timestamp, Key, Body string
	Offset                          int64
	Binary                          []byte `json:"body_base64"`
}

func TestProduceRoutesByKey(t *testing.T) {
	sh := streamShell(t, 3)
	sh.ok("\ufeffhello1:a:b\r\n\r\nhello2:\xff\r\nhello4:", "produce", "s", "--key-separator", ":")
	sh.ok("", "produce", "s", sh.file("in.jsonl", `{"c":{"id":"hello6"}}`+"\n"), "--key-field", "c.id", "--compression", "zstd")
	var got []string
	for _, r := range decode[record](sh, "consume", "s", "--until-end") {
		got = append(got, fmt.Sprintf("%s %d %s %s %x", r.Partition, r.Offset, r.Key, r.Body, r.Binary))
	}
	sameLines(t, got, "s-1 0 hello1 a:b ", "s-0 0 hello2  ff", "s-2 0 hello4  ", `s-2 1 hello6 {"c":{"id":"hello6"}} `)
}

func TestProduceSpreadsLinesWithoutAKey(t *testing.T) {
	sh := streamShell(t, 3)
	sh.ok(strings.Repeat("x\n", 3000), "produce", "s")
	for _, p := range []string{"0", "1", "s-2"} {
		if n := len(sh.read("--partition", p)); n < 900 || n > 1100 {
			t.Errorf("partition %s has %d of 3,000", p, n)
		}
	}
}

func TestProduceStopsAtABadLine(t *testing.T) {
	sh := streamShell(t, 2)
	sh.fails(exitFailed, "line 3", "a:1\n\nbad\nb:2\n", "produce", "s", "--key-separator", ":")
	sh.fails(exitFailed, "line 2: the JSON goes on", `{"id":7}`+"\n{\n", "produce", "s", "--key-field", "id")
	sh.fails(exitFailed, "line 2: ", "2\n"+strings.Repeat("x", 2<<20)+"\n3\n", "produce", "s")
	sh.fails(exitFailed, "nowhere", "x\n", "produce", "s", "--routing", "key", "--key", "nowhere")
	sameLines(t, sh.read(), "1", `{"id":7}`, "2")
}

func TestProduceFollowsBindingKeys(t *testing.T) {
	sh := newShell(t, streamtest.Shared(t).Broker)
	sh.ok("", "topology", "create", "s", "--binding-keys", "us,eu") // Each key hashes to the other's partition.
	produce := []string{"produce", "s", "--key-separator", ":"}
	sh.ok("eu:1\nus:2\n", produce...)
	sameLines(t, sh.read("--partition", "eu"), "1")
	sh.fails(exitFailed, "--routing hash", "asia:3\n", produce...)
	sh.ok("asia:3\n", append(produce, "--routing", "hash")...)
	sh.ok("4\n", "produce", "s")
	sameLines(t, sh.read(), "1", "2", "3", "4")
}

func TestANameThatHashedOverBindingKeysCanGoOnHashing(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	sh.ok("", "topology", "create", "s", "--binding-keys", "us,eu")
	p := e.Producer(producer.Config{Stream: "s", Name: "n"})
	e.Must(p.Send(e.Ctx, superstream.Message{Key: "a", Body: []byte("1"), Sequence: 1}))
	e.Must(p.Close(e.Ctx))
	produce := []string{"produce", "s", "--key-separator", ":", "--name", "n"}
	sh.fails(exitFailed, "--routing hash", "a:1\nb:2\n", produce...)
	sh.ok("a:1\nb:2\n", append(produce, "--routing", "hash")...)
	sameLines(t, sh.read(), "1", "2")
}

func TestNamedProduceStoresNothingTwice(t *testing.T) {
	for _, flags := range [][]string{nil, {"--compression", "lz4"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			sh := streamShell(t, 3)
			produce := append([]string{"produce", "s", "--key-separator", ":", "--name", "nightly"}, flags...)
			short, _ := numbered(0, 550)
			long, want := numbered(0, 1200)
			sh.ok(short, produce...)
			sh.fails(exitDone, "550 skipped", short, produce...)
			sh.fails(exitDone, "650 messages confirmed", "\n"+strings.ReplaceAll(long, "\n", "\r\n\r\n"), produce...)
			sameLines(t, sh.read(), want...)
			sh.fails(exitUsage, "needs a key", "x\n", "produce", "s", "--name", "other")
		})
	}
}

func TestLinesFlowAsTheyArrive(t *testing.T) {
	sh := streamShell(t, 2)
	r, w := io.Pipe()
	defer w.Close()
	producing := sh.start(r, "produce", "s", "--metrics-listen", "127.0.0.1:0")
	consuming := sh.start(nil, "consume", "s")
	for n := 1; n <= 3; n++ {
		fmt.Fprintln(w, n)
		testutil.Eventually(t, "the line", func() bool { return len(consuming.stdout.Lines()) == n })
	}
	producing.awaitPage("/healthz", "ok")
	producing.awaitPage("/metrics", "warren_producer_confirmed_total")
	producing.interrupt()
	consuming.interrupt()
	producing.wait(exitFailed)
	sh.expectLines(consuming.wait(exitDone).stdout.Lines(), "1", "2", "3")
}
