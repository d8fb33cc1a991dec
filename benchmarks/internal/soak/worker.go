package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/fault"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/internal/testutil"
)

func init() { rig.Roles["soak"] = soakWorker }

func inBursts(wait time.Duration) { time.Sleep(max(wait, workload.BurstInterval)) }

// soakWorker is a producer and a group's members, each with connections of its
// own, in one process that reports its vitals.
func soakWorker(ctx context.Context, j rig.Job) error {
	group, ctx := errgroup.WithContext(ctx)
	consuming, stopConsuming := context.WithCancel(ctx)
	defer stopConsuming()
	var (
		mu      sync.Mutex
		highest [workload.Keys]uint32 // handled so far, for each key
		handled atomic.Int64          // without repeats
		gap     atomic.Bool
	)
	handle := func(_ string, body []byte) {
		_, m := workload.Parse(body)
		number := m.Number
		mu.Lock()
		defer mu.Unlock()
		if last := &highest[number%workload.Keys]; number > *last {
			gap.CompareAndSwap(false, number-*last > workload.Keys)
			*last = number
			handled.Add(1)
		}
	}
	clients := make([]rig.Client, 1+fault.Members)
	for i := range clients {
		c, err := rig.Connect(ctx, j)
		if err != nil {
			return err
		}
		defer c.Close()
		clients[i] = c
	}
	s, err := clients[0].Producer(ctx, j.Name, rig.Sending{})
	if err != nil {
		return err
	}
	for _, c := range clients[1:] {
		group.Go(func() error { return c.Consume(consuming, j.Name, rig.Reading{Group: "soak"}, handle) })
	}

	began := time.Now()
	var measured atomic.Bool // at work; on a slow machine that can take longer than a short soak
	running := func() bool { return time.Since(began) < j.Duration || !measured.Load() }
	group.Go(func() error {
		defer stopConsuming()
		var (
			keys = rig.MakeKeys()
			sent int
			err  error
		)
		rig.Pace(j.Rate, inBursts, func(int, time.Time) bool {
			sent++
			err = s.Send(ctx, keys[sent%workload.Keys], workload.Body(workload.Numbered, ledger.Message{Number: uint32(sent)}), nil)
			return err == nil && running()
		})
		if err = errors.Join(err, s.Flush(ctx)); err != nil {
			return err
		}
		if !rig.Until(ctx, fault.DrainTime, func() bool { return handled.Load() == int64(sent) }) || gap.Load() {
			return fmt.Errorf("%d messages were sent, and %d handled in order", sent, handled.Load())
		}
		return nil
	})
	group.Go(func() error {
		interval := max(j.Duration/soakReadings, 250*time.Millisecond)
		for rig.Sleep(consuming, interval) == nil && running() {
			runtime.GC()
			runtime.GC() // the second empties the pools
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			sockets, _ := testutil.CountSockets()
			v := Vitals{time.Since(began).Seconds(), float64(stats.HeapAlloc), float64(runtime.NumGoroutine()), float64(sockets), handled.Load()}
			if err := json.NewEncoder(os.Stdout).Encode(v); err != nil {
				return err
			}
			measured.Store(v.Handled > 0)
		}
		return nil
	})
	return group.Wait()
}
