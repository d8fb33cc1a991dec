package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/lines"
)

// Input is the lines of a file or of standard input, and the results of the
// messages that are made from them.
type Input struct {
	Confirmed, Failed atomic.Int64
	failure           atomic.Pointer[error] // the first

	lines   *lines.Reader
	src     *interruptible
	file    *os.File // nil for standard input
	spool   *os.File // what Preview has taken from a pipe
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
	in.src = &interruptible{ctx: in.reading, r: src, result: make(chan readResult, 1)}
	in.lines = lines.NewReader(in.src)
	return in, nil
}

// Line is a line of the input that is not blank.
type Line struct {
	Text   []byte
	Number int
}

// Explain puts the line's number before an error, and keeps nil.
func (l Line) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", l.Number, err)
}

// Each calls send with each line. A message that fails ends it. So does the context, once
// the lines already read are sent, and that is an error.
func (in *Input) Each(send func(Line) error) error {
	for in.Failure() == nil {
		text, err := in.lines.Next()
		switch {
		case errors.Is(err, io.EOF), in.Failure() != nil:
			return nil
		case errors.Is(err, context.Canceled):
			return Interrupted("line " + Commas(int64(in.lines.Number())))
		case err != nil:
			return err
		}
		if err := send(Line{text, in.lines.Number()}); err != nil {
			return err
		}
	}
	return nil
}

// A batch is complete at this size, or when its first line has waited this long for more.
const batchBytes, batchWait = 4 << 20, 10 * time.Millisecond

// Batches is Each for the lines that arrive together.
func (in *Input) Batches(send func([]Line) error) error {
	var (
		batch []Line
		text  []byte
	)
	flush := func() (err error) {
		if len(batch) > 0 {
			err = send(batch)
		}
		batch, text, in.src.due = batch[:0], text[:0], nil
		return err
	}
	in.src.flush = flush
	err := in.Each(func(l Line) error {
		if len(batch) == 0 {
			in.src.due = time.After(batchWait)
		}
		text = append(text, l.Text...)
		batch = append(batch, Line{text[len(text)-len(l.Text) : len(text) : len(text)], l.Number})
		if len(text) < batchBytes {
			return nil
		}
		return flush()
	})
	return cmp.Or(flush(), err)
}

// Preview shows the first lines to more, until that returns false or they end. They are
// then read again. A pipe's are kept in a temporary file for that.
func (in *Input) Preview(more func(line []byte) bool) (err error) {
	var (
		seeker io.Seeker
		start  int64
	)
	first, again := io.Reader(in.src), io.Reader(in.src)
	if f, ok := in.src.r.(*os.File); ok && isRegular(f) {
		seeker = f
		start, err = f.Seek(0, io.SeekCurrent)
	} else {
		in.spool, err = os.CreateTemp("", "warren-input")
		seeker, first, again = in.spool, io.TeeReader(in.src, in.spool), io.MultiReader(in.spool, in.src)
	}
	if err != nil {
		return err
	}
	if in.spool != nil {
		_ = os.Remove(in.spool.Name()) // Where an open file can be removed, a kill then leaves nothing behind.
	}
	for r := lines.NewReader(first); ; {
		line, err := r.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err != nil || !more(line) {
			break
		}
	}
	in.lines = lines.NewReader(again)
	_, err = seeker.Seek(start, io.SeekStart)
	return err
}

func isRegular(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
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
	if in.spool != nil {
		_ = in.spool.Close()
		_ = os.Remove(in.spool.Name())
	}
}

// interruptible abandons a blocked read, which no system call can undo for an
// inherited pipe or terminal. That read has a buffer of its own to finish in.
type interruptible struct {
	ctx    context.Context
	r      io.Reader
	buf    []byte
	result chan readResult
	// flush is called if due fires during a read.
	due   <-chan time.Time
	flush func() error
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
	for {
		select {
		case got := <-r.result:
			return copy(p, buf[:got.n]), got.err
		case <-r.due:
			if err := r.flush(); err != nil {
				return 0, err
			}
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		}
	}
}
