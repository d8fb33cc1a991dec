package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

func TestMain(m *testing.M) {
	register(publishesTo(usual.partitions, &scenario{name: "test/boast", contenders: []contender{
		{"boaster", func(ctx context.Context, j job, m *meter) error {
			err := usual.publishRaw(ctx, j, m)
			m.messages++
			return errors.Join(err, os.WriteFile(os.Getenv("NAME_FILE"), []byte(j.Name), 0o600))
		}},
	}}))
	serveIfWorker()
	testutil.Main(m)
}

func runCommand(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	cmd := command()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(t.Output())
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestHeadlineOnAUsersBroker(t *testing.T) {
	dir := t.TempDir()
	table, err := runCommand(t, "headline", "publish/tls=on", "--url", brokertest.Shared(t).URL(),
		"--runs", "1", "--duration", "20ms", "--scale", "0.002", "--out", dir)
	if err != nil {
		t.Fatalf("%v\n%s", err, table)
	}
	data, err := os.ReadFile(filepath.Join(dir, "results.json"))
	var r report.Report
	if err = errors.Join(err, json.Unmarshal(data, &r)); err != nil {
		t.Fatal(err)
	}
	if headline, _ := selectScenarios([]string{"headline"}); len(r.Results) != len(headline) {
		t.Errorf("%d results for %d scenarios that can run on --url", len(r.Results), len(headline))
	}
	for _, result := range r.Results {
		if !(result.Ratio(namePeer, report.Rate) > 0) || len(result.Targets) == 0 || !strings.Contains(table, result.Scenario) {
			t.Errorf("%+v", result)
		}
	}
	if strings.Contains(string(data), "guest") {
		t.Error("the results hold the URL's credentials")
	}
	for _, name := range []string{"results.txt", "results.bench", "headline.svg"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() == 0 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAWrongCountFailsAndLeavesNoStream(t *testing.T) {
	b, file := brokertest.Shared(t), filepath.Join(t.TempDir(), "name")
	t.Setenv("NAME_FILE", file)
	table, err := runCommand(t, "test/boast", "--url", b.URL(), "--runs", "1", "--duration", "10ms")
	if err == nil || !strings.Contains(table, "were confirmed, but") {
		t.Fatalf("%v\n%s", err, table)
	}
	name, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := (job{URLs: b.URLs()}).withSeed(t.Context(), func(c *raw.Conn) error {
		leaders, err := c.Leaders(raw.Partitions(string(name), usual.partitions)...)
		if len(leaders) > 0 {
			t.Errorf("left behind: %v", leaders)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestScheduleFollowsItsSeed(t *testing.T) {
	draw := func(seed uint64) (names []string) {
		faults, err := schedule(seed, 50, chaosPartitions, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range faults {
			names = append(names, f.name)
		}
		return names
	}
	one := draw(1)
	if !slices.Equal(one, draw(1)) || slices.Equal(one, draw(2)) {
		t.Error("the seed does not decide the schedule")
	}
	for _, kind := range faultKinds {
		if n := strings.Count(strings.Join(one, " "), kind.name); n != 10 {
			t.Errorf("%d of 50 faults are %s", n, kind.name)
		}
	}
	faults, err := schedule(1, 8, chaosPartitions, []string{"cut:3", "kill"})
	if kills := slices.DeleteFunc(faults, func(f fault) bool { return f.name == "cut" }); err != nil || len(kills) != 2 {
		t.Errorf("%d kills in two rounds, %v", len(kills), err)
	}
	if _, err := schedule(1, 8, chaosPartitions, []string{"cut:0"}); err == nil {
		t.Error("a count of 0 was taken")
	}
}

func TestAStallDoesNotMoveTheSchedule(t *testing.T) {
	var dues []time.Time
	pace(1000, time.Sleep, func(i int, due time.Time) bool {
		if time.Now().Before(due) {
			t.Errorf("message %d is early", i)
		}
		if dues = append(dues, due); i == 2 {
			time.Sleep(30 * time.Millisecond)
		}
		return i < 10
	})
	if span := dues[10].Sub(dues[0]); span != 10*time.Millisecond {
		t.Errorf("11 messages are due over %v", span)
	}
}

func TestSoakCatchesGrowth(t *testing.T) {
	for leak, want := range map[float64]bool{0: false, 1: true} {
		var readings []vitals
		for i := range 40 {
			readings = append(readings, vitals{LiveHeap: 1e6, Goroutines: 50 + leak*float64(i), Sockets: 9})
		}
		readings[35].LiveHeap = 50e6 // during a recovery
		_, err := soakReport{Readings: readings}.rows()
		if (err != nil) != want || (want && !strings.HasPrefix(err.Error(), "goroutines")) {
			t.Errorf("leak %v: %v", leak, err)
		}
	}
}
