package keeper

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/brokertest/internal/waitlist"
)

type runningDriver struct{ Driver }

func (runningDriver) Running(context.Context, int) bool { return true }

func TestTheSharedNodeStaysOnlyForThoseWhoWaitForIt(t *testing.T) {
	const ours, other = "shared", "shared-other"
	for _, c := range []struct {
		tickets []string
		stays   bool
	}{
		{[]string{ours, waitlist.Private}, true},
		{[]string{waitlist.Private, waitlist.Private, ours}, true},
		{[]string{waitlist.Private}, false},
		{[]string{waitlist.Private, other}, false},
		{[]string{other, ours}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			k := &keeper{spec: Spec{Home: Home(t.TempDir()), Linger: time.Hour}, set: Set{Kind: ours}, driver: runningDriver{}}
			for _, kind := range c.tickets {
				ticket, err := k.spec.Home.Queue().Join(kind)
				if err != nil {
					t.Fatal(err)
				}
				defer ticket.Leave()
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			k.linger(ctx)
			if stayed := ctx.Err() != nil; stayed != c.stays {
				t.Errorf("with the tickets %q, it stayed: %t", c.tickets, stayed)
			}
		})
	}
}
