package pause_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/internal/rig/pause"
	"github.com/warren/warren/internal/rig/pause/testdata/timers"
)

func TestMain(m *testing.M) {
	pause.Main("./testdata/timers")
	m.Run()
}

func TestATimerThatIsDueInAPauseFiresAtItsEnd(t *testing.T) {
	const s = time.Second
	for name, wait := range timers.Waits {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			takes := func(d, want time.Duration) {
				if wait(d); time.Since(began) != want {
					t.Errorf("%s: a wait of %v ended after %v, want %v", name, d, time.Since(began), want)
				}
			}
			var other sync.WaitGroup
			defer other.Wait()
			other.Go(func() { takes(4*s, 4*s) })
			pause.During([]pause.Span{{From: began.Add(3 * s), Until: began.Add(9 * s)}}, func() {
				var waits sync.WaitGroup
				waits.Go(func() { takes(2*s, 2*s) })
				waits.Go(func() { takes(4*s, 9*s) })
				waits.Go(func() { takes(20*s, 20*s) })
				waits.Wait()
			})
		})
	}
}
