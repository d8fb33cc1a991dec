package rig

import (
	"testing"
	"time"
)

func TestAStallDoesNotMoveTheSchedule(t *testing.T) {
	var dues []time.Time
	Pace(1000, time.Sleep, func(i int, due time.Time) bool {
		if time.Now().Before(due) {
			t.Errorf("message %d is early", i)
		}
		dues = append(dues, due)
		if i == 2 {
			time.Sleep(30 * time.Millisecond)
		}
		return i < 10
	})
	if span := dues[10].Sub(dues[0]); span != 10*time.Millisecond {
		t.Errorf("11 messages are due over %v", span)
	}
}
