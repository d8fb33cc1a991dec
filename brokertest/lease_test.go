package brokertest

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
	"github.com/warren/warren/brokertest/internal/turn"
)

func TestATermDoesNotIncludeTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l sharedLease
		defer l.drop()
		spec := keeper.Spec{Home: keeper.Home(t.TempDir()), Shared: true}
		test := func(waits, runs time.Duration) *turn.Ticket {
			ticket, err := l.acquire(spec)
			if err != nil {
				t.Fatal(err)
			}
			time.Sleep(waits)
			l.admitted()
			time.Sleep(runs)
			_ = l.release()
			return ticket
		}
		first := test(2*leaseTerm, time.Second)
		if test(0, leaseTerm) != first {
			t.Error("the turn ended after one short test")
		}
		if test(0, 0) == first {
			t.Error("the turn outlasted its term")
		}
	})
}
