package lines

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"
)

func ExampleReader() {
	r := NewReader(strings.NewReader("\ufeffone\r\n\r\nthree"))
	for line, err := r.Next(); err == nil; line, err = r.Next() {
		fmt.Printf("%d %s\n", r.Number(), line)
	}
	// Output:
	// 1 one
	// 3 three
}

func wide(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func readAll(in io.Reader) ([]string, error) {
	var got []string
	for r := NewReader(in); ; {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			return got, nil
		} else if err != nil {
			return got, err
		}
		got = append(got, string(line))
	}
}

func forms(text string) map[string]string {
	all := map[string]string{}
	for ends, t := range map[string]string{"LF": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "open": strings.TrimSuffix(text, "\n")} {
		for mark, t := range map[string]string{"": t, "+BOM": "\ufeff" + t} {
			all["UTF-8 "+ends+mark] = t
		}
		all["UTF-16LE "+ends] = wide("\ufeff"+t, binary.LittleEndian)
		all["UTF-16BE "+ends] = wide("\ufeff"+t, binary.BigEndian)
	}
	return all
}

func TestEveryFormReadsTheSame(t *testing.T) {
	for _, want := range [][]string{
		{"a", "b"},
		{`{"k":"é"}`, " padded ", "😀"},
		{"привет", "мир"},
		{"客户订单编号", "一"},
		{strings.Repeat("x", 3*bufferSize), "y"},
	} {
		text := strings.Join(want, "\n \t\n\n") + "\n"
		for name, form := range forms(text) {
			readers := []io.Reader{strings.NewReader(form), iotest.DataErrReader(strings.NewReader(form))}
			if len(form) < 1000 {
				readers = append(readers, iotest.OneByteReader(strings.NewReader(form)))
			}
			for i, in := range readers {
				if got, err := readAll(in); err != nil || !slices.Equal(got, want) {
					t.Errorf("%s, reader %d: got %.20q, %v; want %.20q", name, i, got, err, want)
				}
			}
			if got, err := Decode([]byte(form)); err != nil || strings.TrimSuffix(string(got), "\n")+"\n" != text {
				t.Errorf("Decode %s: got %.40q, %v", name, got, err)
			}
		}
	}
}

func TestBytesPassUnchanged(t *testing.T) {
	for _, line := range []string{"key\x00value", "k\x00v", "ab\x00", "caf\xe9", "a\rb"} {
		if got, err := readAll(strings.NewReader(line + "\n")); err != nil || !slices.Equal(got, []string{line}) {
			t.Errorf("%q: got %q, %v", line, got, err)
		}
	}
}

func TestLinesArriveAtOnce(t *testing.T) {
	// Reading past the line would block on a pipe; here it is counted.
	for name, form := range forms("a\n") {
		in := &countingReader{Reader: strings.NewReader(form)}
		line, err := NewReader(in).Next()
		if string(line) != "a" || err != nil || (in.reads > 1 && !strings.Contains(name, "open")) {
			t.Errorf("%s: got %q, %v after %d reads", name, line, err, in.reads)
		}
	}
}

type countingReader struct {
	io.Reader
	reads int
}

func (r *countingReader) Read(p []byte) (int, error) {
	r.reads++
	return r.Reader.Read(p)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("x"), len(p))), nil }

func TestErrors(t *testing.T) {
	longest := strings.Repeat("x", MaxLine)
	for want, c := range map[string]struct {
		in    io.Reader
		lines int
	}{
		"line 3: longer than": {io.MultiReader(strings.NewReader("a\n\n"), endless{}), 1},
		"line 2: longer than": {strings.NewReader(longest + "\r\n" + longest + "x\n"), 1},
		"bare CR":             {strings.NewReader("a\rb\r"), 0},
		"UTF-32":              {strings.NewReader("\xff\xfe\x00\x00a\x00\x00\x00"), 0},
		"byte-order mark":     {strings.NewReader(wide("a\nb\n", binary.LittleEndian)), 0},
		"broken":              {io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(errors.New("broken"))), 1},
	} {
		if got, err := readAll(c.in); len(got) != c.lines || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %d lines and %v; want %d and %q", len(got), err, c.lines, want)
		}
	}
	if _, err := Decode([]byte("a: 1\r\nb: caf\xe9\r\n")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("Decode of Latin-1: %v", err)
	}
}

func TestNextAllocatesNothing(t *testing.T) {
	const batch = 5000
	r := NewReader(strings.NewReader(strings.Repeat(strings.Repeat("x", 100)+"\r\n", 11*batch)))
	if n := testing.AllocsPerRun(10, func() {
		for range batch {
			if _, err := r.Next(); err != nil {
				t.Fatal(err)
			}
		}
	}); n != 0 {
		t.Errorf("%v allocations per %d lines", n, batch)
	}
}

func FuzzReader(f *testing.F) {
	for _, form := range forms("a\n\n客户\n") {
		f.Add([]byte(form))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, _ := readAll(bytes.NewReader(data))
		for _, line := range got {
			if strings.Contains(line, "\n") || strings.Trim(line, " \t\r") == "" {
				t.Errorf("line %q", line)
			}
		}
		if text, err := Decode(data); err == nil && !utf8.Valid(text) {
			t.Errorf("Decode gave %q", text)
		}
	})
}
