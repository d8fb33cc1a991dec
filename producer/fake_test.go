package producer_test

import (
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
)

// These run on the fake cluster, in virtual time, and so under -short too.

func TestWhatALeaderStoredAndNeverConfirmedIsStoredOnce(t *testing.T) {
	for name, cfg := range map[string]producer.Config{"plain": {Stream: "s"}, "packed": {Stream: "s", Compression: producer.Snappy}} {
		t.Run(name, func(t *testing.T) {
			streamtest.Fake(t, 3, func(e *streamtest.Env) {
				e.Declare("s", 0)
				p, leader := e.Producer(cfg), e.Fake.Leader("s")
				leader.SetDelay(100 * time.Millisecond)
				e.Send(p, 0, 500)
				time.Sleep(75 * time.Millisecond) // In virtual time, the confirms are on their way back.
				leader.Kill()
				e.Send(p, 500, 1000)
				e.Must(p.Close(e.Ctx))
				e.Stored("s").Exactly(e.T, 0, 1000)
			})
		})
	}
}

func TestSendWaitOutlastsADiskAlarmInOneBubbleAfterAnother(t *testing.T) {
	for range 2 {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 2)
			p, began := e.Producer(producer.Config{Stream: "s"}), time.Now()
			e.Fake.SetDiskAlarm(true)
			time.AfterFunc(30*time.Second, func() { e.Fake.SetDiskAlarm(false) })
			e.Must(p.SendWait(e.Ctx, streamtest.Numbered(0)))
			if took := time.Since(began); took < 30*time.Second {
				e.T.Errorf("it was confirmed after %v, during the alarm", took)
			}
			e.Stored("s").Exactly(e.T, 0, 1)
		})
	}
}
