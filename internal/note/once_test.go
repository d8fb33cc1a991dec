package note_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/growth"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

// stalling is a connection whose process freezes for a second before one of its writes.
type stalling struct {
	net.Conn
	writesLeft *atomic.Int64
}

func (s stalling) Write(p []byte) (int, error) {
	if s.writesLeft.Add(-1) == 0 {
		time.Sleep(time.Second)
	}
	return s.Conn.Write(p)
}

// contend has three callers use a stream at once. Two freeze, for every pair of their first steps.
func contend(t *testing.T, prepare func(*conn.Attachment) error, use func(a *conn.Attachment, caller int64) (int64, error), check func(*streamtest.Env, []int64)) {
	const steps = 12
	for stalls := range int64(steps * steps) {
		streamtest.Fake(t, 1, func(e *streamtest.Env) {
			e.Declare("s", 0)
			e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, prepare))
			var (
				callers sync.WaitGroup
				got     = make([]int64, 3)
			)
			for caller, stall := range []int64{stalls/steps + 1, stalls%steps + 1, 0} {
				var writesLeft atomic.Int64
				process := e.With(superstream.Config{URLs: e.Fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
					c, err := e.Fake.Dial(ctx, network, address)
					return stalling{c, &writesLeft}, err
				}})
				callers.Go(func() {
					time.Sleep(time.Duration(caller) * 300 * time.Millisecond)
					if err := access.Pool(process.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, func(a *conn.Attachment) (err error) {
						writesLeft.Store(stall)
						got[caller], err = use(a, int64(caller))
						return err
					}); err != nil {
						e.T.Error(err)
					}
				})
			}
			callers.Wait()
			check(e, got)
		})
	}
}

func TestOnceGivesAllCallersOneValueWhereverTheyFreeze(t *testing.T) {
	once := func(a *conn.Attachment, caller int64) (int64, error) { return note.Once(a, "n", note.Kept+caller) }
	contend(t, (*conn.Attachment).Serving, once, func(e *streamtest.Env, got []int64) {
		e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "s", conn.Tracking, func(a *conn.Attachment) error {
			stands, _, err := a.QueryOffset(e.Ctx, "n", "s")
			testutil.Equal(e.T, got, stands, stands, stands)
			return err
		}))
	})
}

func TestAllCallersKeepOneFirstCount(t *testing.T) {
	keep := func(a *conn.Attachment, caller int64) (int64, error) {
		count, err := note.KeepFirstCount(a, int(caller)+1)
		return int64(count), err
	}
	contend(t, (*conn.Attachment).Serving, keep, func(e *streamtest.Env, got []int64) {
		stands, err := growth.ReadFirstCount(e.Ctx, access.Pool(e.Cluster), "s", conn.Tracking)
		e.Must(err)
		testutil.Equal(e.T, got, int64(stands), int64(stands), int64(stands))
	})
}
