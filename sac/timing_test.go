package sac

import (
	"testing"
	"time"
)

func TestTheTimesAreInOrder(t *testing.T) {
	for why, times := range map[string][]time.Duration{
		"a holder without the lock has stopped before its claimant starts":   {lease, abortAfter, shortPatience},
		"so has one with the lock, whose lease may have just been renewed":   {lockLasts + lease, lockedAbortAfter, longPatience},
		"a holder without the lock can renew its lease in time":              {soon, pollEvery, lease - heardLasts, lease},
		"an idle holder reads the claim while the lock still counts":         {idleEvery, lockLasts},
		"a few slow polls do not use up a claimant's patience":               {pollEvery, maxWaitStep, shortPatience / 3},
		"a hand-over is answered before the broker drops the connection":     {longPatience, answerLimit, brokerWait},
		"trouble is remembered until the broker has let go of a node's lock": {troubleLasts, brokerWait, lostLockLasts},
		"an heir that is lining up is back before its partition seems lost":  {ChangeEvery, rejoinAfter, lingerFor, handOverLasts},
		"a member has several looks in which to answer the roll":             {4 * RollEvery, RollPatience, longPatience},
	} {
		for i := 1; i < len(times); i++ {
			if times[i-1] >= times[i] {
				t.Errorf("%v must rise, so that %s", times, why)
			}
		}
	}
}

// A released member's patience is sure only of these, and it counts on the same of its claimants.
func TestTheTimesSuitReleasedMembers(t *testing.T) {
	const ms = time.Millisecond
	if abortAfter > 1300*ms || lockedAbortAfter > 6500*ms || shortPatience < 1500*ms || longPatience < 7000*ms {
		t.Error("owners could overlap during an upgrade")
	}
}
