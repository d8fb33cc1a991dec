package lines

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const (
	bom        = "\xef\xbb\xbf"
	sampleSize = 4096
)

var (
	utf16LE = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	utf16BE = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)

	errUTF32 = errors.New("the text is UTF-32; save it as UTF-8")
)

// detect returns the encoding of text that starts with sample: nil for UTF-8.
func detect(sample []byte) (encoding.Encoding, error) {
	switch starts := func(mark string) bool { return bytes.HasPrefix(sample, []byte(mark)) }; {
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return nil, errUTF32
	case starts("\xff\xfe"):
		return utf16LE, nil
	case starts("\xfe\xff"):
		return utf16BE, nil
	case starts(bom), bytes.IndexByte(sample, 0) < 0:
		return nil, nil
	case looksUTF16(sample, 1):
		return utf16LE, nil
	case looksUTF16(sample, 0):
		return utf16BE, nil
	}
	return nil, nil
}

// looksUTF16 reports whether sample reads as UTF-16 whose units have their high
// byte at index high. A few NULs in UTF-8, as separators, must not pass: either
// most high bytes are those of alphabets, which are control codes in UTF-8, or
// there is a UTF-16 newline in what is not UTF-8 at all.
func looksUTF16(sample []byte, high int) bool {
	var units, alphabetic, newlines int
	for i := 0; i+1 < len(sample); i += 2 {
		hi, lo := sample[i+high], sample[i+1-high]
		units++
		if hi < '\t' && (hi != 0 || lo != 0) {
			alphabetic++
		}
		if hi == 0 && lo == '\n' {
			newlines++
		}
	}
	if alphabetic > max(units/2, 1) {
		return true
	}
	end := bytes.LastIndexByte(sample, '\n') // the sample may end inside a character
	return newlines > 0 && !utf8.Valid(sample[:end])
}

// asUTF8 reads just enough of r to tell its encoding, and never waits past the
// first line's end. It returns all of the text, decoded.
func asUTF8(r io.Reader) (io.Reader, error) {
	sample := make([]byte, 0, sampleSize)
	var readErr error
	for readErr == nil && len(sample) < cap(sample) {
		var n int
		n, readErr = r.Read(sample[len(sample):cap(sample)])
		sample = sample[:len(sample)+n]
		if len(sample) > 1 && bytes.IndexByte(sample[1:], '\n') >= 0 {
			// Half of a little-endian newline is not the end yet.
			if len(sample)%2 == 0 || !looksUTF16(append(sample[:len(sample):len(sample)], 0), 1) {
				break
			}
		}
	}
	if readErr != nil {
		r = failedReader{readErr} // a terminal reports its end only once
	}
	all := io.MultiReader(bytes.NewReader(sample), r)
	enc, err := detect(sample)
	if enc == nil {
		return all, err
	}
	return enc.NewDecoder().Reader(all), nil
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// Decode returns a whole file as UTF-8, without a byte-order mark and with LF
// line ends. Line numbers stay as they were. Text that is neither UTF-8 nor
// UTF-16 is an error that names the line.
func Decode(data []byte) ([]byte, error) {
	enc, err := detect(data[:min(len(data), sampleSize)])
	if enc != nil {
		data, err = enc.NewDecoder().Bytes(data)
	}
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte(bom))
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(data) {
		if number++; !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", number)
		}
	}
	return data, nil
}
