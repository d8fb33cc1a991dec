package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// contents gives a stream's lines of consume --json, without where and when each is stored.
func (sh *shell) contents(stream string, flags ...string) (lines []string) {
	sh.t.Helper()
	for _, m := range decode[map[string]json.RawMessage](sh, append([]string{"consume", stream, "--until-end"}, flags...)...) {
		delete(m, "partition")
		delete(m, "offset")
		delete(m, "timestamp")
		line, _ := json.Marshal(m)
		lines = append(lines, string(line))
	}
	return lines
}

func TestTailKeyAndUntil(t *testing.T) {
	sh := streamShell(t, 1)
	all := sh.fill(0, 40)
	sh.read("--group", "g") // Its offsets lie between the messages.
	stored := decode[record](sh, "consume", "s", "--tail", "1", "--max", "1")[0].Timestamp
	all = append(all, sh.fill(40, 43)...)
	sh.expectLines(sh.read("--tail", "5"), all[38:]...)
	sh.expectLines(sh.read("--key", "k1"), all[1], all[18], all[35])
	sh.expectLines(sh.ok("", "consume", "s", "--key", "k1", "--max", "2"), all[1], all[18])
	sh.expectLines(sh.ok("", "consume", "s", "--from", "2", "--until", "4"), all[2:5]...)
	sh.expectLines(sh.ok("", "consume", "s", "--until", stored), all[:40]...)
	sh.expectLines(sh.ok("", "consume", "s", "--until", "1h"))
	sh.expectLines(sh.ok("", "consume", "s", "--until", "9999"), all...)
	soon := time.Now().Add(time.Second)
	sh.expectLines(sh.ok("", "consume", "s", "--until", soon.Format(time.RFC3339Nano), "--key", "k2"), all[2], all[19], all[36])
	if time.Now().Before(soon) {
		t.Error("it stopped before its time")
	}
}

func TestABackupIsRestoredWhole(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	e.Declare("s", 3)
	e.Declare("d", 2)
	p := e.Producer(producer.Config{Stream: "s"})
	for _, msg := range []superstream.Message{
		{Key: "\xff\x00", Body: []byte("\xfe\n"), FilterValue: "eu"},
		{HasKey: true, Properties: &superstream.Properties{MessageID: superstream.UUID{7}, Headers: map[string]any{"n": int16(3), "at": time.UnixMilli(5), "b": []byte{0}}}},
		{Key: "k", Body: []byte("text"), Properties: &superstream.Properties{ContentType: "text/plain", CorrelationID: "c"}},
	} {
		e.Must(p.SendWait(e.Ctx, msg))
	}
	backup := strings.Join(sh.read("--json"), "\n")
	sh.ok(backup, "produce", "d", "--json", "--name", "restore")
	sh.fails(exitDone, "3 skipped", backup, "produce", "d", "--json", "--name", "restore")
	sameLines(t, sh.contents("d"), sh.contents("s")...)
	sameLines(t, sh.contents("d", "--filter", "eu"), sh.contents("s", "--key", "\xff\x00")...)

	sh.ok("x\n", "produce", "d", "--key", "h", "--header", "a=1,2", "--header", "b==", "--no-deduplication")
	sh.ok(`{"key":"h","body":"y","properties":{"headers":{"a":1,"c":true}}}`, "produce", "d", "--json", "--header", "a=2")
	sh.expectLines(sh.contents("d", "--key", "h"),
		`{"body":"x","key":"h","properties":{"headers":{"a":"1,2","b":"="}}}`, `{"body":"y","key":"h","properties":{"headers":{"a":"2","c":true}}}`)
	sh.fails(exitFailed, "line 2", "{\"body\":\"\"}\nplain\n", "produce", "d", "--json")
	sh.fails(exitFailed, "nope", backup, "produce", "nope", "--json")
}

// spoiler sends other bytes in place of the message whose body is "spoil".
type spoiler struct{ net.Conn }

func (s spoiler) Write(p []byte) (int, error) {
	return s.Conn.Write(bytes.ReplaceAll(p, []byte("\x00\x53\x75\xa0\x05spoil"), []byte("not AMQP 1")))
}

func TestBadMessagesAreSkippedButFailedWritesAreNot(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	e.Declare("s", 1)
	sh.ok("a\n", "produce", "s")
	spoiling := e.With(superstream.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return spoiler{c}, err
	}})
	e.Must(spoiling.Producer(producer.Config{Stream: "s"}).SendWait(e.Ctx, superstream.Message{Body: []byte("spoil")}))
	sh.ok("b\n", "produce", "s")
	sh.fails(exitFailed, "--on-bad-message skip", "", "consume", "s", "--until-end")

	a := &cli.App{Stdout: brokenOutput{syscall.ENOSPC}, Stderr: io.Discard, Getenv: func(name string) string { return sh.env[name] }}
	if got := a.Execute(t.Context(), commands(a), []string{"consume", "s", "--group", "g", "--on-bad-message", "skip"}); got != exitFailed {
		t.Errorf("a full disk exited %d", got)
	}
	j := sh.start(nil, "consume", "s", "--until-end", "--group", "g", "--on-bad-message", "skip").wait(exitDone)
	sh.expectLines(j.stdout.Lines(), "a", "b")
	if !strings.Contains(j.stderr.String(), "message skipped") {
		t.Errorf("no warning in %q", &j.stderr)
	}
}

type transferInfo struct{ Messages, Skipped int }

func TestCopyStoresEachMessageOnceThroughAKill(t *testing.T) {
	sh := streamShell(t, 3)
	sh.ok("", "topology", "create", "d", "--partitions", "2")
	sh.fill(0, 300)
	killed := testutil.StartChild(t, realMain, "copy", "s", "d", "--url", sh.env["WARREN_URL"])
	testutil.Eventually(t, "a copy", func() bool { return len(sh.contents("d")) > 0 })
	killed.Kill()
	sh.fill(300, 400)
	sh.ok("", "copy", "s", "d", "--until-end")
	testutil.Equal(t, decode[transferInfo](sh, "copy", "s", "d", "--until-end"), transferInfo{})
	sameLines(t, sh.contents("d"), sh.contents("s")...)

	sh.fails(exitUsage, "again and again", "", "copy", "s", "s-1")
	sh.fails(exitUsage, "again and again", "", "copy", "s", "s", "--dest-url", sh.env["WARREN_URL"])
	sh.fails(exitFailed, "nope", "", "copy", "nope", "d")
	sh.fails(exitFailed, "nope", "", "copy", "s", "nope")
}

func TestCopyGivesNewKeysOnAnotherCluster(t *testing.T) {
	sh := streamShell(t, 2)
	other := newShell(t, brokertest.Shared(t))
	other.ok("", "topology", "create", "s", "--partitions", "2")
	sh.ok("{\"c\":{\"id\":7}}\nnot JSON\n", "produce", "s", "--key", "old", "--header", "h=v")
	args := []string{"copy", "s", "s", "--dest-url", other.env["WARREN_URL"], "--key-field", "c.id", "--until-end"}
	sh.fails(exitFailed, "--on-bad-message skip", "", args...)
	if got := decode[transferInfo](sh, append(args, "--on-bad-message", "skip")...); got[0].Skipped != 1 {
		t.Errorf("got %+v", got)
	}
	other.expectLines(other.contents("s"), `{"body":"{\"c\":{\"id\":7}}","key":"7","properties":{"headers":{"h":"v"}}}`)
}

func TestRedriveSendsEachDeadLetterOnce(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	e.Declare("s", 2)
	e.Declare("dead", 1)
	sh.fill(0, 5)
	want := sh.contents("s")
	failing := consumer.Config{Stream: "s", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}}
	e.Must(e.Consumer(failing).Run(e.Ctx, func(context.Context, *superstream.Delivery) error { return errors.New("no") }))
	sh.ok(`{"body":""}`, "produce", "dead", "--json", "--header", "x-failed-omitted=too large")
	testutil.Equal(t, decode[transferInfo](sh, "redrive", "dead", "--to", "s"), transferInfo{5, 1})
	testutil.Equal(t, decode[transferInfo](sh, "redrive", "dead", "--to", "s"), transferInfo{})
	origin := regexp.MustCompile(`,"properties":\{"headers":\{"x-failed-first-offset":\d+,"x-failed-first-partition":"s-\d"\}\}`)
	got := strings.Join(sh.contents("s"), "\n")
	if n := len(origin.FindAllString(got, -1)); n != len(want) {
		t.Errorf("%d messages say where they first failed:\n%s", n, got)
	}
	sameLines(t, strings.Split(origin.ReplaceAllString(got, ""), "\n"), slices.Concat(want, want)...)
	sh.fails(exitFailed, "nope", "", "redrive", "nope", "--to", "s")
	sh.fails(exitFailed, "nope", "", "redrive", "dead", "--to", "nope")
}

func TestContexts(t *testing.T) {
	sh, b := managedShell(t)
	sh.ok("", "topology", "create", "s", "--plain")
	url, management := sh.env["WARREN_URL"], sh.env["WARREN_MANAGEMENT_URL"]
	u, err := b.AddUser(t.Context(), brokertest.Permissions{Read: ".*"})
	if err != nil {
		t.Fatal(err)
	}
	sh.ok("", "context", "add", "admin", "--url", url, "--management-url", management)
	sh.ok("", "context", "add", "reader", "--url", strings.Replace(u.URL, ":"+u.Password+"@", "@", 1), "--password-file", sh.file("password", u.Password))
	sh.expectLines(sh.ok("", "context", "add", "secret", "--url", "rabbitmq-stream://me:s3cret@127.0.0.1:0", "--amqp-url", "amqp://me:s3cret@127.0.0.1:0", "--json"),
		`{"name":"secret","url":"rabbitmq-stream://me:xxxxx@127.0.0.1:0","amqp_url":"amqp://me:xxxxx@127.0.0.1:0","current":false}`)
	type named struct {
		Name    string
		Current bool
	}
	testutil.Equal(t, decode[named](sh, "context", "use", "reader"), named{"reader", true})
	path := sh.env["WARREN_CONTEXTS_FILE"]
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	if got := fmt.Sprint(sh.ok("", "context", "list"), sh.ok("", "context", "list", "--json")); strings.Contains(got, "s3cret") || strings.Count(got, `"current":true`) != 1 {
		t.Errorf("the listings are %s", got)
	}

	sh.ok("x\n", "produce", "s") // The environment's URL turns the current context off.
	sh.fails(exitFailed, "write", "x\n", "produce", "s", "--context", "reader")
	sh.fails(exitUsage, "--management-url", "", "topology", "list", "--context", "reader")
	sh.env = map[string]string{"WARREN_CONTEXTS_FILE": path}
	sh.expectLines(sh.read(), "x")
	sh.ok("", "topology", "list", "--context", "admin")
	sh.expectLines(sh.ok("", "__complete", "context", "use", ""), "admin", "reader", "secret", ":4")

	sh.fails(exitUsage, "no context", "", "consume", "s", "--context", "nope")
	sh.fails(exitFailed, "no context", "", "context", "use", "nope")
	sh.fails(exitUsage, "--url", "", "context", "add", "empty")
	testutil.Equal(t, decode[named](sh, "context", "delete", "reader"), named{"reader", false})
	testutil.Equal(t, decode[named](sh, "context", "list"), named{"admin", false}, named{"secret", false})
	sh.env["WARREN_CONTEXTS_FILE"] = sh.file("edited.json", `{"current":"A","contexts":[{"name":"a"}]}`)
	sh.fails(exitDone, "does not exist", "", "context", "list")
	sh.env["WARREN_CONTEXTS_FILE"] = sh.file("broken.json", `{"contexts":[{"name":"a","uri":"x"}]}`)
	sh.fails(exitUsage, `nearest known one is "url"`, "", "context", "list")
	sh.ok("", "version")
}

func TestShovelRunTakesABrokersExport(t *testing.T) {
	sh, c, b := amqpShell(t)
	c.Queue("a", nil)
	c.Queue("b", nil)
	manage := func(method, path, body string) string {
		request, err := http.NewRequest(method, b.ManagementURL()+"/api/"+path, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		if response.StatusCode/100 != 2 {
			t.Fatalf("%s %s: %s", method, path, answer)
		}
		return string(answer)
	}
	parameter := "parameters/shovel/" + b.VHost() + "/move"
	manage(http.MethodPut, parameter, `{"value":`+between("amqp:///"+b.VHost(), "a", "b", `, "src-protocol": "amqp091", "src-delete-after": 2`)+"}")
	export := manage(http.MethodGet, "definitions/"+b.VHost(), "")
	manage(http.MethodDelete, parameter, "")
	c.Put("a", "1", "2")
	sh.fails(exitDone, "2 messages moved", "", "shovel", "run", "--config", sh.file("definitions.json", export))
	sh.expectLines(c.Drain("b"), "1", "2")
}
