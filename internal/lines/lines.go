// Package lines reads text as people and their editors save it: UTF-8, or
// UTF-16 with a byte-order mark, with LF or CRLF line ends, with
// blank lines, and with or without a last newline.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxLine is the longest line, in bytes of UTF-8 without its end. It is
// RabbitMQ's default limit on a message.
const MaxLine = 16 << 20

const (
	bufferSize = 256 << 10
	bom        = "\xef\xbb\xbf"
)

// ErrTooLong reports a line over MaxLine.
var ErrTooLong = errors.New("longer than the limit of 16 MiB")

var (
	errBareCR = errors.New("the lines end in a bare CR; save the file with LF or CRLF line ends")
	errWide   = errors.New("the text is full of NULs, as UTF-32 is, and UTF-16 without a byte-order mark; save it as UTF-8")
)

func isWide(text []byte) bool { return 3*bytes.Count(text, []byte{0}) > len(text) }

// Decode returns a whole file as UTF-8, without a byte-order mark and with LF
// line ends. Line numbers stay as they were. Text in another encoding is an error.
func Decode(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if isWide(data) {
		return nil, errWide
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", number)
		}
	}
	return data, err
}

// Reader returns lines as they arrive. It does not allocate per line.
type Reader struct {
	src      io.Reader
	buf      []byte
	start    int // of the unread bytes
	searched int // buf[start:searched] holds no newline
	number   int
	err      error // from src; reported after the buffered lines
}

// NewReader returns a Reader of r. It reads nothing yet.
func NewReader(r io.Reader) *Reader { return &Reader{src: r} }

// Number is the number of the line that Next last returned, counted from 1,
// blank lines included.
func (r *Reader) Number() int { return r.number }

// Next returns the next line that is not blank, without its end. The bytes are
// valid until the next call. Input that is not UTF-16 passes unchanged, valid
// UTF-8 or not. After the last line Next returns io.EOF. If reading fails, the
// unfinished line is withheld and the error returned.
func (r *Reader) Next() ([]byte, error) {
	for {
		var line []byte
		if i := bytes.IndexByte(r.buf[r.searched:], '\n'); i >= 0 {
			end := r.searched + i
			line, r.start, r.searched = r.buf[r.start:end], end+1, end+1
		} else {
			r.searched = len(r.buf)
			line = r.buf[r.start:]
			if r.err == nil && len(line) <= MaxLine+len(bom+"\r") {
				r.fill()
				continue
			}
			if r.err != nil && (len(line) == 0 || !errors.Is(r.err, io.EOF)) {
				return nil, r.err
			}
			if r.number == 0 && bytes.IndexByte(bytes.TrimRight(line, "\r"), '\r') >= 0 {
				return nil, r.fail(errBareCR)
			}
			r.start = len(r.buf)
		}
		r.number++
		// Files that were joined have a mark at the start of each.
		if len(line) >= len(bom) && string(line[:len(bom)]) == bom {
			line = line[len(bom):]
		}
		if n := len(line); n > 0 && line[n-1] == '\r' {
			line = line[:n-1]
		}
		if r.number == 1 && isWide(line) {
			return nil, r.fail(errWide)
		}
		if len(line) > MaxLine {
			return nil, r.fail(fmt.Errorf("line %d: %w", r.number, ErrTooLong))
		}
		for _, c := range line {
			if c != ' ' && c != '\t' && c != '\r' {
				return line[:len(line):len(line)], nil
			}
		}
	}
}

func (r *Reader) fail(err error) error {
	r.buf, r.start, r.searched, r.err = r.buf[:0], 0, 0, err
	return err
}

// fill reads once, after making room.
func (r *Reader) fill() {
	if r.buf == nil {
		r.buf = make([]byte, 0, bufferSize)
		src := bufio.NewReaderSize(r.src, bufferSize/4)
		first, err := src.Peek(1)
		r.src, r.err = src, err
		if err != nil {
			return
		}
		if first[0] >= 0xfe { // The decoder waits for three bytes, and a typed line may be shorter.
			r.src = transform.NewReader(src, unicode.BOMOverride(transform.Nop))
		}
	}
	if rest := r.buf[r.start:]; r.start > 0 {
		r.buf = append(r.buf[:0], rest...)
	} else if len(rest) == cap(r.buf) {
		r.buf = append(make([]byte, 0, min(2*len(rest), MaxLine+bufferSize)), rest...)
	}
	r.start, r.searched = 0, len(r.buf)
	var n int
	n, r.err = r.src.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]
}
