package rig

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
)

// procField returns a value from one of Linux's "name: value" files, or "".
func procField(path, name string) string {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// PeakMemory is the most that this process has had resident, or 0 if unknown.
// getrusage would not do: on Linux its figure starts at the parent's.
func PeakMemory() int64 {
	var kB int64
	_, _ = fmt.Sscan(procField("/proc/self/status", "VmHWM"), &kB)
	return kB << 10
}

// Machine describes the hardware and the Go version.
func Machine() string {
	return fmt.Sprintf("%d cores of %s, %s, %s", runtime.NumCPU(),
		cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH), runtime.GOOS, runtime.Version())
}
