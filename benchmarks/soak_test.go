package main

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
)

var (
	soakFor = flag.Duration("soak", 0, "make TestSoakOnTheSharedNode a whole soak of this length")
	soakOut = flag.String("soak-out", "", "directory for that soak's results")
)

func TestSoakOnTheSharedNode(t *testing.T) {
	urls := brokertest.Shared(t).URLs()
	if *soakFor > 0 {
		table, err := runCommand(t, "soak", "--url", urls[0], "--duration", soakFor.String(), "--out", *soakOut)
		if t.Log(table); err != nil {
			t.Fatal(err)
		}
		return
	}
	// Too short to judge drift, but it fails on a skipped message.
	s := soak{duration: 2500 * time.Millisecond, every: time.Second, rate: 500, urls: urls}
	faults, err := schedule(1, 1, chaosPartitions, []string{"cut"})
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.run(t.Context(), faults, t.Output())
	if err != nil || len(r.Faults) != 1 || !slices.ContainsFunc(r.Readings, func(v vitals) bool { return v.Handled > 0 && v.LiveHeap > 0 }) {
		t.Errorf("%v: %+v", err, r)
	}
}
