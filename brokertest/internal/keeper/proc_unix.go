//go:build unix

package keeper

import (
	"fmt"
	"syscall"
)

// detached puts the keeper out of reach of the terminal's Ctrl-C.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func signalGroup(pid int, action Action) error {
	switch action {
	case Kill:
		return syscall.Kill(-pid, syscall.SIGKILL)
	case Pause:
		return syscall.Kill(-pid, syscall.SIGSTOP)
	case Resume:
		return syscall.Kill(-pid, syscall.SIGCONT)
	case Stop:
		if err := signalGroup(pid, Resume); err != nil {
			return err
		}
		return syscall.Kill(pid, syscall.SIGTERM)
	default:
		return fmt.Errorf("%s is not a signal", action)
	}
}
