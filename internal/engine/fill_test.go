package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/superstream"
)

func TestWhatANarrowWindowLeavesIsNotGatheredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, links := unwired(t, Config{}, manyLanes+1)
		p.room.TryTake(int64(p.cfg.BufferBytes / 2))
		for range 3 * maxRun {
			if err := p.Send(t.Context(), &superstream.Message{Key: "k"}); err != nil {
				t.Fatal(err)
			}
		}
		pullAll := func() (n int) {
			for _, k := range links {
				n += len(pull(t, k, maxRun, 1<<20))
			}
			return n
		}
		if n := pullAll(); n != 0 {
			t.Fatalf("%d messages were not gathered", n)
		}
		time.Sleep(gatherTime)
		if n := pullAll() + pullAll() + pullAll(); n != 3*maxRun {
			t.Errorf("%d of %d messages have left", n, 3*maxRun)
		}
	})
}
