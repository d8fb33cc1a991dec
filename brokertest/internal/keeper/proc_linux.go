package keeper

import "syscall"

// tied gives a child its own process group, and ends it even if the keeper is
// killed.
func tied() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
