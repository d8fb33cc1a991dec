package main

import "time"

// cpuTime is not measured on Windows.
func cpuTime() time.Duration { return 0 }

func nap(d time.Duration) { time.Sleep(d) }
