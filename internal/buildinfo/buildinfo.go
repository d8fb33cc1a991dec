// Package buildinfo knows Warren's own version, and compares those of brokers.
package buildinfo

import (
	"fmt"
	"runtime/debug"
	"sync"
)

// Module is Warren's module path.
const Module = "github.com/warren/warren"

// Version is the version of Warren that is linked into this program.
var Version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == Module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})

// Older reports whether version is known to be before major.minor.
func Older(version string, major, minor int) bool {
	var gotMajor, gotMinor int
	if _, err := fmt.Sscanf(version, "%d.%d", &gotMajor, &gotMinor); err != nil || gotMajor == 0 {
		return false
	}
	return gotMajor < major || gotMajor == major && gotMinor < minor
}
