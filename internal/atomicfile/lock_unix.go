//go:build unix

package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// Lock claims a file until unlock is called or the process ends, and fails at
// once if another has it. The lock is on a file beside it, since [Write] replaces
// the file itself.
func Lock(path string) (unlock func(), err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	f, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	// Any other failure is a file system that has no locks.
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		_ = f.Close()
		return nil, errors.New("it is in use: stop the other process, or use another file")
	}
	return sync.OnceFunc(func() {
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) // A child that is being started shares f.
		_ = f.Close()
	}), nil
}
