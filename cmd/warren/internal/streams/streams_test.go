package streams

import (
	"testing"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/topology"
)

func TestLagTable(t *testing.T) {
	now := look{streams: []admin.StreamState{{
		Partitions: []admin.PartitionState{{Name: "a", First: 100, Last: 299, Rate: new(50.0)}, {Name: "new", Last: 4}},
		Groups:     []admin.GroupState{{Partitions: []admin.Progress{{Committed: 124, Stored: true, Lag: 175, Rate: new(12.5)}, {Committed: -1, Lag: 5}}}},
	}}}
	v := lagView{watch: true}
	const want = `PARTITION  COMMITTED  LAST  LAG  IN/S  OUT/S
a          124        299   175  50.0  12.5
new        -          4     5    -     -
total      -          -     180  50.0  12.5
`
	if got := string(cli.Table(lagRows(v, lagsOf(now, v)))); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestPositions(t *testing.T) {
	now := time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"First": "first", "next": "next", "0": "0", "120": "120", "15m": "2026-01-31T08:45:00Z", "2d": "2026-01-29T09:00:00Z",
		"2026-01-31T10:00:00.5+01:00": "2026-01-31T09:00:00.5Z", "2026-01-31 10:00:00z": "2026-01-31T10:00:00Z",
		"": "", "-1": "", "1.5": "", "9223372036854775808": "", "2026-01-31": "", "2026-01-31T10:00:00": "", "earliest": "",
	} {
		if got, err := parsePosition(text, now); (err != nil) != (want == "") || (err == nil && got.String() != want) {
			t.Errorf("%q: got %v, %v; want %q", text, got, err, want)
		}
	}
}

func TestDoctorJudgesVersionsAndLeaders(t *testing.T) {
	for version, want := range map[string]verdict{"3.12.14": verdictFail, "3.13.0": verdictOK, "4.0.1": verdictOK} {
		if got := judgeVersion(version); got.Verdict != want {
			t.Errorf("%s: %+v", version, got)
		}
	}
	var d doctor
	d.cfg.URLs = make([]string, 3)
	for _, c := range []struct {
		leader   string
		replicas []string
		want     verdict
	}{{"", []string{"b:1"}, verdictFail}, {"a:1", []string{"a:1"}, verdictFail}, {"a:1", nil, verdictWarn}, {"a:1", []string{"b:1"}, verdictOK}} {
		if got := d.judgeLeader(topology.Partition{Leader: c.leader, Replicas: c.replicas}); got.Verdict != c.want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}
