// Package atomicfile replaces files so that a crash leaves the old content or
// the new, and never a part.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Lock reserves a file until unlock is called or the process ends, and fails at
// once if another has it. The lock is on a file beside it, since [Write] replaces
// the file itself.
func Lock(path string) (unlock func(), err error) {
	lock := flock.New(resolve(path) + ".lock")
	locked, err := lock.TryLock()
	switch {
	case err == nil && !locked:
		return nil, errors.New("it is in use: stop the other process, or use another file")
	case errors.As(err, new(*fs.PathError)): // Any other failure is a file system that has no locks.
		return nil, err
	}
	return func() { _ = lock.Unlock() }, nil
}

// Write replaces the file, or what its symbolic link leads to, with one that
// only its owner can read. The data is on disk when it returns.
func Write(path string, data []byte) error {
	path = resolve(path)
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // Not every system can.
		_ = dir.Close()
	}
	return nil
}
