package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestANameIsTiedToItsInput(t *testing.T) {
	sh := streamShell(t, 3)
	load := []string{"produce", "s", "--key-separator", ":", "--name", "load"}
	monday, _ := numbered(0, 100)
	tuesday, _ := numbered(100, 200)
	both, want := numbered(0, 200)
	sh.fails(exitFailed, "line 101", monday+"no key\n"+tuesday, load...)
	for _, other := range []string{tuesday, tuesday + monday, monday[:len(monday)/2], strings.Replace(both, "000099", "changed", 1), ""} {
		sh.fails(exitFailed, "a name of its own", other, load...)
	}
	sh.fails(exitFailed, "a name of its own", "", append(load, sh.file("tuesday", tuesday))...)
	sh.fails(exitFailed, "other flags", both, "produce", "s", "--key", "k", "--name", "load")
	sh.fails(exitDone, "100 skipped", "", append(load, sh.file("mended", both))...)
	sh.fails(exitDone, "200 skipped", both, load...)
	sameLines(t, sh.read(), want...)
}

func TestAKilledLoadIsTiedToItsInput(t *testing.T) {
	sh := streamShell(t, 2)
	load := []string{"produce", "s", "--key", "k", "--name", "load"}
	r, w := io.Pipe()
	defer w.Close()
	running := sh.start(r, load...)
	fmt.Fprint(w, "header\n1\n")
	testutil.Eventually(t, "the lines", func() bool { return len(sh.read()) == 2 })
	sh.fails(exitFailed, "a name of its own", "header\n2\n", load...) // The first has had no chance to tidy up.
	running.interrupt()
	running.wait(exitFailed)
	sh.ok("header\n1\n2\n", load...)
	sh.expectLines(sh.read(), "header", "1", "2")
}

func TestARestoreThatWasBegunByHashResumes(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	keys := []string{"eu", "us", "apac"}
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", BindingKeys: keys}))
	p := e.Producer(producer.Config{Stream: "s", Name: "restore"})
	var backup, want []string
	for n := range 12 {
		want = append(want, fmt.Sprint(n))
		backup = append(backup, fmt.Sprintf(`{"key":%q,"body":"%d"}`, keys[n%3], n))
		if n < 6 {
			e.Must(p.Send(e.Ctx, superstream.Message{Key: keys[n%3], Body: []byte(want[n]), Sequence: uint64(n + 1)}))
		}
	}
	e.Must(p.Close(e.Ctx))
	for _, other := range [][]string{backup[:5], backup[6:]} {
		sh.fails(exitFailed, "a name of its own", strings.Join(other, "\n"), "produce", "s", "--json", "--name", "restore")
	}
	for _, lines := range []int{9, 12} {
		sh.ok(strings.Join(backup[:lines], "\n"), "produce", "s", "--json", "--name", "restore")
	}
	sameLines(t, sh.read(), want...)
}

func TestARestoreKeepsTogetherWhatWasTogether(t *testing.T) {
	for _, layout := range []string{"--partitions=3", "--binding-keys=eu,us,apac-south"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			sh := newShell(t, brokertest.Shared(t))
			sh.ok("", "topology", "create", "s", layout)
			sh.ok("", "topology", "create", "d", layout)
			ends, routing := []string{"0", "1", "2"}, "hash"
			if strings.Contains(layout, "keys") {
				ends, routing = []string{"eu", "us", "apac-south"}, "key"
			}
			for _, end := range ends {
				sh.ok(fmt.Sprintf("%s a\n%[1]s b\n%[1]s c\n", end), "produce", "s-"+end)
				sh.ok("keyed "+end, "produce", "s", "--key", end, "--routing", routing)
			}
			sh.ok(strings.Join(sh.read("--json"), "\n"), "produce", "d", "--json")
			for _, end := range ends {
				sh.expectLines(sh.ok("", "consume", "d-"+end, "--until-end"), sh.read("--partition", end)...)
			}
		})
	}
}

// elsewhere returns the URL of another virtual host, which has the super stream d, and a shell there.
func elsewhere(t *testing.T) (string, *shell) {
	b := brokertest.Shared(t)
	there := newShell(t, b)
	there.ok("", "topology", "create", "d", "--partitions", "2")
	return b.URL(), there
}

// respelt names the same node another way.
func respelt(url string) string {
	return strings.NewReplacer("127.0.0.1", "localhost", "localhost", "127.0.0.1").Replace(url)
}

func (sh *shell) all(stream string) []string { return sh.ok("", "consume", stream, "--until-end") }

func TestACopyKnowsItsDestinationUnderAnyAddress(t *testing.T) {
	sh := streamShell(t, 2)
	want := sh.fill(0, 100)
	url, there := elsewhere(t)
	sh.ok("", "topology", "create", "d", "--partitions", "2")
	for _, flags := range [][]string{nil, {"--dest-url", respelt(sh.env["WARREN_URL"])}, {"--dest-url", url}, {"--dest-url", respelt(url) + "," + url}} {
		sh.ok("", append([]string{"copy", "s", "d", "--until-end"}, flags...)...)
	}
	sameLines(t, sh.all("d"), want...)
	sameLines(t, there.all("d"), want...)
	sh.fails(exitUsage, "again and again", "", "copy", "s", "s", "--until-end", "--dest-url", respelt(sh.env["WARREN_URL"]))
}

func TestACopyNoticesANewDestination(t *testing.T) {
	sh := streamShell(t, 2)
	want := sh.fill(0, 100)
	url, there := elsewhere(t)
	sh.ok("", "topology", "create", "d", "--partitions", "2")
	local, remote := []string{"copy", "s", "d", "--until-end"}, []string{"copy", "s", "d", "--until-end", "--dest-url", url}
	sh.ok("", local...)
	sh.ok("", remote...)
	for _, end := range []*shell{sh, there} {
		end.ok("", "topology", "delete", "d")
		end.ok("", "topology", "create", "d", "--partitions", "2")
	}
	sh.fails(exitFailed, "warren offsets reset s --group copy-to-d --to first", "", local...)
	sh.ok("", "offsets", "reset", "s", "--group", "copy-to-d", "--to", "first")
	sh.ok("", local...)
	sh.ok("", remote...)
	sameLines(t, sh.all("d"), want...)
	sameLines(t, there.all("d"), want...)
}

func TestACopyGoesOnFromAGroupNamedAfterAnAddress(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	e.Declare("s", 2)
	url, there := elsewhere(t)
	_, place, _ := strings.Cut(url, "@")
	run := func(manual consumer.Store) {
		p, err := pipeline.New(e.Cluster, pipeline.Config{
			From: consumer.Config{Stream: "s", Group: "copy-to-d@" + place, StopAtEnd: true, Store: manual},
			To:   producer.Config{Stream: "d"}, ToCluster: e.With(superstream.Config{URLs: []string{url}}).Cluster,
		})
		e.Must(err)
		e.Must(p.Run(e.Ctx, pipeline.Copy))
	}
	want := sh.fill(0, 50)
	run(nil)
	want = append(want, sh.fill(50, 100)...)
	run(new(forgetful)) // As if it were killed before its commit.
	want = append(want, sh.fill(100, 150)...)
	sh.ok("", "copy", "s", "d", "--until-end", "--dest-url", respelt(url)+","+url)
	sameLines(t, there.all("d"), want...)

	there.ok("", "topology", "delete", "d")
	there.ok("", "topology", "create", "d", "--partitions", "2")
	sh.ok("", "copy", "s", "d", "--until-end", "--dest-url", url)
	sameLines(t, there.all("d"), want...)
}

// forgetful keeps offsets in memory.
type forgetful struct{ offsets sync.Map }

func (f *forgetful) Load(_ context.Context, _, partition string) (int64, bool, error) {
	stored, _ := f.offsets.Load(partition)
	offset, ok := stored.(int64)
	return offset, ok, nil
}

func (f *forgetful) Save(_ context.Context, _, partition string, offset int64) error {
	f.offsets.Store(partition, offset)
	return nil
}

func TestACommandThatIsStoppedBeforeItsEndFails(t *testing.T) {
	sh := streamShell(t, 1)
	sh.fill(0, 3)
	sh.ok("", "topology", "create", "d", "--plain")
	stop := func(j *job, progress string, begun func() bool) {
		t.Helper()
		testutil.Eventually(t, fmt.Sprint(j.args), begun)
		j.interrupt()
		if got := j.wait(exitFailed).stderr.String(); !strings.Contains(got, "interrupted before the end, after "+progress) {
			t.Errorf("warren %q printed %q", j.args, got)
		}
	}
	piped := func(args ...string) *job {
		r, w := io.Pipe()
		t.Cleanup(func() { _ = w.Close() })
		j := sh.start(r, args...)
		fmt.Fprint(w, "{}\n{}\n")
		return j
	}
	stop(piped("produce", "d"), "line 2", func() bool { return len(sh.all("d")) == 2 })
	for _, end := range [][]string{{"--max", "4"}, {"--until", time.Now().Add(time.Hour).Format(time.RFC3339)}} {
		j := sh.start(nil, slices.Concat([]string{"consume", "s"}, end)...)
		stop(j, "3 messages", func() bool { return len(j.stdout.Lines()) == 3 })
	}
	sh.ok("{}\n", "queue", "publish", "--queue", "q", "--declare")
	ingesting := sh.start(nil, "queue", "ingest", "--until-idle", "1h", "--config", sh.file("in.yaml", "sources: [{queue: q}]"))
	stop(piped("queue", "publish", "--queue", "q"), "line 2", func() bool { return len(ingesting.stdout.Lines()) == 3 })
	stop(ingesting, "3 messages", func() bool { return true })

	amqp := sh.env["WARREN_AMQP_URL"]
	shovels := fmt.Sprintf("shovels: {two: {src-uri: %q, src-queue: q, dest-uri: %[1]q, dest-queue: r, src-delete-after: 2}}", amqp)
	moving := sh.start(nil, "shovel", "run", "--config", sh.file("shovels.yaml", shovels))
	stop(moving, "0 messages", func() bool { return strings.Contains(moving.stderr.String(), "running") })

	for _, args := range [][]string{{"consume", "s", "--until-end"}, {"copy", "s", "d", "--until-end"}} {
		stop(sh.start(nil, args...), "", func() bool { return true })
	}
}

func TestNumbersAndTimesAreReadAsTheyAreMeant(t *testing.T) {
	t.Parallel()
	sh := newShell(t, brokertest.Shared(t))
	sh.fails(exitDone, "10 partitions", "", "topology", "create", "ten", "--partitions", "010")
	sh.ok("", "topology", "create", "s", "--plain")
	all := sh.fill(0, 12)
	sh.expectLines(sh.read("--max", "09"), all[:9]...)
	ago := time.Now().Add(-30 * time.Minute)
	for _, layout := range []string{"2006-01-02T15:04:05-0700", "2006-01-02 15:04 -07", "2006-01-02 15:04:05.999 -0700 MST"} {
		sh.expectLines(sh.read("--from", ago.In(time.FixedZone("CET", 3600)).Format(layout)), all...)
	}
	sh.expectLines(sh.read("--from", ago.UTC().Format("2006-01-02 15:04:05 UTC")), all...)
	sh.fails(exitUsage, "zone", "", "consume", "s", "--from", "2026-01-31 09:00:00 CST")
	sh.fails(exitUsage, "beyond the end", "", "consume", "s", "--until-end", "--from", "20261230")
	sh.fails(exitUsage, "beyond the end", "", "consume", "s", "--until", "1798601663")
}
