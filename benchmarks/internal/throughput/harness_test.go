package throughput

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/rig/rigtest"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

func TestMain(m *testing.M) {
	register(publishesTo(usual.partitions, &Scenario{Name: "test/boast", contenders: []contender{
		{"boaster", func(ctx context.Context, j rig.Job, m *meter) error {
			err := usual.publishRaw(ctx, j, m)
			m.messages++
			return errors.Join(err, os.WriteFile(os.Getenv("NAME_FILE"), []byte(j.Name), 0o600))
		}},
	}}))
	rig.ServeIfWorker()
	testutil.Main(m)
}

func TestHeadlineOnAUsersBroker(t *testing.T) {
	dir := t.TempDir()
	table, err := rigtest.Run(t, Command(), "headline", "consume/rtt=20ms", "--url", brokertest.Shared(t).URL(),
		"--runs", "1", "--duration", "20ms", "--scale", "0.002", "--out", dir)
	if err != nil {
		t.Fatalf("%v\n%s", err, table)
	}
	data, err := os.ReadFile(filepath.Join(dir, "results.json"))
	var r report.Report
	if err = errors.Join(err, json.Unmarshal(data, &r)); err != nil {
		t.Fatal(err)
	}
	if headline, _ := Select([]string{"headline"}); len(r.Results) != len(headline) {
		t.Errorf("%d results for %d scenarios that can run on --url", len(r.Results), len(headline))
	}
	for _, result := range r.Results {
		if !(result.Ratio(rig.NamePeer, report.Rate) > 0) || len(result.Targets) == 0 || !strings.Contains(table, result.Scenario) {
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
	table, err := rigtest.Run(t, Command(), "test/boast", "--url", b.URL(), "--runs", "1", "--duration", "10ms")
	if err == nil || !strings.Contains(table, "were confirmed, but") {
		t.Fatalf("%v\n%s", err, table)
	}
	name, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := (rig.Job{URLs: b.URLs()}).WithSeed(t.Context(), func(c *raw.Conn) error {
		leaders, err := c.Leaders(raw.Partitions(string(name), usual.partitions)...)
		if len(leaders) > 0 {
			t.Errorf("left behind: %v", leaders)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}
