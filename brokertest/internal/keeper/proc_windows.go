package keeper

import "syscall"

func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// On Windows, nodes run only in Docker.

func tied() *syscall.SysProcAttr { return nil }

func signalGroup(int, Action) error { return errWindows }
