package main

import (
	"context"
	"io"
	"os"

	"github.com/warren/warren/internal/lines"
)

// input is the lines of a file or of standard input.
type input struct {
	*lines.Reader
	file *os.File // nil for standard input
}

// openInput opens the optional FILE argument; none or "-" is standard input.
// Once ctx ends, Next returns the lines already read and then ctx's error, even
// if it was blocked.
func (a *app) openInput(ctx context.Context, file []string) (*input, error) {
	in, src := &input{}, a.stdin
	if len(file) > 0 && file[0] != "-" {
		f, err := os.Open(file[0])
		if err != nil {
			return nil, usagef("%w", err)
		}
		if info, err := f.Stat(); err == nil && info.IsDir() {
			_ = f.Close()
			return nil, usagef("%s is a directory", file[0])
		}
		in.file, src = f, f
	}
	in.Reader = lines.NewReader(&interruptible{ctx: ctx, r: src, result: make(chan readResult, 1)})
	return in, nil
}

func (in *input) close() {
	if in.file != nil {
		_ = in.file.Close()
	}
}

// interruptible abandons a blocked read, which no system call can undo for an
// inherited pipe or terminal. That read has a buffer of its own to finish in.
type interruptible struct {
	ctx    context.Context
	r      io.Reader
	buf    []byte
	result chan readResult
}

type readResult struct {
	n   int
	err error
}

func (r *interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if len(r.buf) < len(p) {
		r.buf = make([]byte, len(p))
	}
	buf := r.buf[:len(p)]
	go func() {
		n, err := r.r.Read(buf)
		r.result <- readResult{n, err}
	}()
	select {
	case got := <-r.result:
		return copy(p, buf[:got.n]), got.err
	case <-r.ctx.Done():
		return 0, r.ctx.Err()
	}
}
