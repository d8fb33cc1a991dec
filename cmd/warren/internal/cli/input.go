package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"unicode/utf8"

	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/internal/lines"
)

// Input is the lines of a file or of standard input, and the results of the
// messages that are made from them.
type Input struct {
	Confirmed, Failed atomic.Int64
	failure           atomic.Pointer[error] // the first

	lines   *lines.Reader
	file    *os.File // nil for standard input
	reading context.Context
	stop    context.CancelFunc
}

// OpenInput opens the optional FILE argument; none or "-" is standard input.
func (a *App) OpenInput(ctx context.Context, file []string) (*Input, error) {
	in, src := &Input{}, a.Stdin
	if len(file) > 0 && file[0] != "-" {
		f, err := os.Open(file[0])
		if err != nil {
			return nil, Usagef("%w", err)
		}
		if info, err := f.Stat(); err == nil && info.IsDir() {
			_ = f.Close()
			return nil, Usagef("%s is a directory", file[0])
		}
		in.file, src = f, f
	}
	in.reading, in.stop = context.WithCancel(ctx)
	in.lines = lines.NewReader(&interruptible{ctx: in.reading, r: src, result: make(chan readResult, 1)})
	return in, nil
}

// Each calls send with each line and its number. A message that fails ends it,
// and so does the context once the lines already read are sent.
func (in *Input) Each(send func(line []byte, number int) error) error {
	for in.Failure() == nil {
		line, err := in.lines.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return UnlessStopped(in.reading, err)
		}
		if err := send(line, in.lines.Number()); err != nil {
			return fmt.Errorf("line %d: %w", in.lines.Number(), err)
		}
	}
	return nil
}

// Fail records a message that was not confirmed.
func (in *Input) Fail(err error) {
	in.failure.CompareAndSwap(nil, &err)
	in.Failed.Add(1)
	in.stop()
}

// Failure is the error of the first message that failed, or nil.
func (in *Input) Failure() error {
	if first := in.failure.Load(); first != nil {
		return *first
	}
	return nil
}

// Close closes the file.
func (in *Input) Close() {
	in.stop()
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

// Keyer splits a line into a key and a body.
type Keyer func(line []byte) (key string, body []byte, err error)

// KeyInJSON takes the key from a field of the line, which stays the body.
func KeyInJSON(field string) (Keyer, error) {
	path, err := jsonpath.Parse(field)
	if err != nil {
		return nil, Usagef("--key-field: %w", err)
	}
	return func(line []byte) (string, []byte, error) {
		if !utf8.Valid(line) {
			return "", nil, errors.New("the JSON is not UTF-8; save the file as UTF-8")
		}
		key, err := path.Lookup(line)
		if err != nil && slices.Contains([]string{"[", "{"}, string(bytes.TrimSpace(line))) {
			err = errors.New("the JSON goes on past this line; put each object on one line, as jq -c . does, or jq -c '.[]' for an array")
		}
		return key, line, err
	}, nil
}
