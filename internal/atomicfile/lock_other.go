//go:build !unix

package atomicfile

// Lock claims nothing on this system.
func Lock(string) (unlock func(), err error) { return func() {}, nil }
