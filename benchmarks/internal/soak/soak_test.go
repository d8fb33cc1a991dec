package soak

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/benchmarks/internal/rig/rigtest"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

var (
	soakFor = flag.Duration("soak", 0, "make TestSoakOnTheSharedNode a whole soak of this length")
	soakOut = flag.String("soak-out", "", "directory for that soak's results")
)

func TestSoakOnTheSharedNode(t *testing.T) {
	urls := brokertest.Shared(t).URLs()
	if *soakFor > 0 {
		table, err := rigtest.Run(t, Command(), "--url", urls[0], "--duration", soakFor.String(), "--out", *soakOut)
		t.Log(table)
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	// Too short to judge drift, but it fails on a skipped message.
	s := soak{duration: 2500 * time.Millisecond, every: time.Second, rate: 500, urls: urls}
	faults, err := fault.Schedule(1, 1, fault.Partitions, []string{"cut"})
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.run(t.Context(), faults, t.Output())
	if err != nil || len(r.Faults) != 1 || !slices.ContainsFunc(r.Readings, func(v Vitals) bool { return v.Handled > 0 && v.LiveHeap > 0 }) {
		t.Errorf("%v: %+v", err, r)
	}
}

func TestSoakCatchesGrowth(t *testing.T) {
	for leak, want := range map[float64]bool{0: false, 1: true} {
		var readings []Vitals
		for i := range 40 {
			readings = append(readings, Vitals{LiveHeap: 1e6, Goroutines: 50 + leak*float64(i), Sockets: 9})
		}
		readings[35].LiveHeap = 50e6 // during a recovery
		_, err := Report{Readings: readings}.Rows()
		if (err != nil) != want || (want && !strings.HasPrefix(err.Error(), "goroutines")) {
			t.Errorf("leak %v: %v", leak, err)
		}
	}
}

func TestMain(m *testing.M) {
	rig.ServeIfWorker()
	testutil.Main(m)
}
