package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

const eraseLine = "\r\x1b[K"

// terminalWidth returns the columns of w, or 0 if it is not a terminal.
func terminalWidth(w io.Writer) int {
	f, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

func isTerminal(w io.Writer) bool { return terminalWidth(w) > 0 }

// appendSafe appends text with everything that a terminal would act on written
// as an escape. With layout, newlines and tabs are kept.
func appendSafe(dst, text []byte, layout bool) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			dst = fmt.Appendf(dst, `\x%02x`, text[0])
		case layout && (r == '\n' || r == '\t'):
			dst = append(dst, text[0])
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			dst = fmt.Appendf(dst, `\u%04x`, r) // valid inside a JSON string too
		default:
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

// Safe makes a name from a user or a broker fit for one cell of a table.
func Safe(text string) string { return string(appendSafe(nil, []byte(text), false)) }

// outputError is a failure to write to standard output.
type outputError struct{ error }

func (e outputError) Error() string { return "write the output: " + e.error.Error() }
func (e outputError) Unwrap() error { return e.error }

// Output is standard output for data: exact in a file or pipe, and escaped on a
// terminal. Each write must hold whole characters.
type Output struct {
	w        io.Writer
	Terminal bool
}

// Output returns standard output.
func (a *App) Output() Output { return Output{a.Stdout, isTerminal(a.Stdout)} }

func (o Output) Write(p []byte) (int, error) {
	data := p
	if o.Terminal {
		data = appendSafe(nil, p, true)
	}
	if _, err := o.w.Write(data); err != nil {
		return 0, outputError{err}
	}
	return len(p), nil
}

// console is standard error. What is written to it is escaped, and goes above
// the progress line.
type console struct {
	mu     sync.Mutex
	w      io.Writer
	status string // the progress line on display
}

func newConsole(w io.Writer) *console { return &console{w: w} }

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var out []byte
	if c.status != "" {
		out = append(out, eraseLine...)
	}
	if _, err := c.w.Write(append(appendSafe(out, p, true), c.status...)); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *console) setStatus(status string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if status != c.status {
		_, _ = io.WriteString(c.w, eraseLine+status)
		c.status = status
	}
}

// Notef tells the user what was done, on standard error, unless --quiet.
func (a *App) Notef(format string, args ...any) {
	if !a.quiet {
		fmt.Fprintf(a.console, format+"\n", args...)
	}
}

// Progress shows "1,234 WHAT (567/s)" on standard error, if that is a terminal,
// until stop is called. It calls count from another goroutine.
func (a *App) Progress(what string, count func() int64) (stop func()) {
	if a.quiet || !isTerminal(a.Stderr) {
		return func() {}
	}
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		defer a.console.setStatus("")
		tick := time.NewTicker(500 * time.Millisecond)
		defer tick.Stop()
		for last, lastTime := int64(0), time.Now(); ; {
			select {
			case <-done:
				return
			case now := <-tick.C:
				n := count()
				if n > 0 { // until then, the user may be typing the input
					line := fmt.Sprintf("%s %s (%s/s)", Commas(n), what, Commas(int64(float64(n-last)/now.Sub(lastTime).Seconds())))
					a.console.setStatus(line[:min(len(line), max(terminalWidth(a.Stderr)-1, 0))])
				}
				last, lastTime = n, now
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		ticking.Wait()
	})
}

// Commas writes n with separators between thousands.
func Commas(n int64) string {
	text := strconv.FormatInt(n, 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// SyncOutput puts standard output on disk, if it is a file.
func (a *App) SyncOutput() error {
	if f, ok := a.Stdout.(*os.File); ok && isRegular(f) {
		if err := f.Sync(); err != nil {
			return outputError{err}
		}
	}
	return nil
}

// Counted writes "1 partition" or "1,200 partitions".
func Counted(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Commas(n) + " " + noun + "s"
}

// Clear empties the screen, if the output is a terminal.
func (o Output) Clear() {
	if o.Terminal {
		_, _ = io.WriteString(o.w, "\x1b[H\x1b[2J") // The write that follows reports a failure.
	}
}
