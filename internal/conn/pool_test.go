package conn

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
)

func TestCloseCallsTheLastHookOfTheLatestKeys(t *testing.T) {
	p, err := Connect(t.Context(), Config{Lazy: true})
	if err != nil {
		t.Fatal(err)
	}
	var calls atomic.Int32
	for n := range 2 * maxCloseHooks {
		p.BeforeClose(strconv.Itoa(n), func(context.Context) { t.Errorf("the replaced hook of key %d was called", n) })
		p.BeforeClose(strconv.Itoa(n), func(context.Context) {
			if calls.Add(1); n < maxCloseHooks {
				t.Errorf("key %d was kept", n)
			}
		})
	}
	p.Close()
	if calls.Load() != maxCloseHooks {
		t.Errorf("%d hooks were called", calls.Load())
	}
}
