//go:build unix && !linux

package keeper

import "syscall"

// tied gives a child its own process group.
func tied() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
