// Package timers waits in every way that the standard library has.
package timers

import (
	"context"
	"time"
)

func expire(ctx context.Context, cancel func()) {
	defer cancel()
	<-ctx.Done()
}

// Waits each take d.
var Waits = map[string]func(d time.Duration){
	"Sleep":    func(d time.Duration) { time.Sleep(d) },
	"After":    func(d time.Duration) { <-time.After(d) },
	"NewTimer": func(d time.Duration) { <-time.NewTimer(d).C },
	"Tick":     func(d time.Duration) { <-time.Tick(d) },
	"Reset": func(d time.Duration) {
		timer := time.NewTimer(time.Hour)
		timer.Reset(d)
		<-timer.C
	},
	"NewTicker": func(d time.Duration) {
		ticker := time.NewTicker(d / 2)
		defer ticker.Stop()
		<-ticker.C
		<-ticker.C
	},
	"WithTimeout":  func(d time.Duration) { expire(context.WithTimeout(context.Background(), d)) },
	"WithDeadline": func(d time.Duration) { expire(context.WithDeadline(context.Background(), time.Now().Add(d))) },
	"time.AfterFunc": func(d time.Duration) {
		done := make(chan struct{})
		time.AfterFunc(d/2, func() { time.AfterFunc(d/2, func() { close(done) }) })
		<-done
	},
	"context.AfterFunc": func(d time.Duration) {
		done := make(chan struct{})
		ctx, cancel := context.WithTimeoutCause(context.Background(), d/2, nil)
		defer cancel()
		context.AfterFunc(ctx, func() { time.Sleep(d / 2); close(done) })
		<-done
	},
}
