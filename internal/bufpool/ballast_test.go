package bufpool

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestABallastIsHeldOnlyWhileBuffersAreTakenFast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		var b Ballast
		for _, step := range []struct {
			perWindow int
			held      bool
		}{{size / 2, false}, {2 * size, true}, {size * 3 / 4, true}, {size / 4, false}, {2 * size, true}, {0, false}} {
			for range 30 {
				if step.perWindow > 0 {
					b.Taken(step.perWindow/10, size)
				}
				time.Sleep(ballastWindow / 10)
			}
			b.mu.Lock()
			if held := b.held != nil; held != step.held || step.perWindow == 0 && b.review != nil {
				t.Errorf("at %d bytes in a window, held is %t", step.perWindow, held)
			}
			b.mu.Unlock()
		}
	})
}
