package brokertest

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
	"github.com/warren/warren/brokertest/internal/waitlist"
)

func TestATermDoesNotIncludeTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l sharedTicket
		defer l.drop()
		spec := keeper.Spec{Home: keeper.Home(t.TempDir()), Shared: true}
		test := func(waits, runs time.Duration) *waitlist.Ticket {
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
		first := test(2*ticketLasts, time.Second)
		if test(0, ticketLasts) != first {
			t.Error("the turn ended after one short test")
		}
		if test(0, 0) == first {
			t.Error("the turn outlasted its term")
		}
	})
}
