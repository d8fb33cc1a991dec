package cli

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// The kinds of flag value that pflag lacks. Their errors follow pflag's own
// "invalid argument X for --flag".

// decimal is one of pflag's whole numbers, which by themselves read 010 as octal.
type decimal struct{ pflag.Value }

func (d decimal) Set(text string) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return errors.New("use a whole number, such as 10")
	}
	return d.Value.Set(strconv.FormatInt(n, 10))
}

func readDecimal(f *pflag.Flag) {
	if kind := f.Value.Type(); kind == "int" || kind == "int64" {
		f.Value = decimal{f.Value}
	}
}

// ByteSize is a size such as 500, 10GB or 1.5GiB.
type ByteSize int64

var sizeText = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)

// Set reads a size.
func (s *ByteSize) Set(text string) error {
	parts := sizeText.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("use a size such as 500MB, 10GB or 1.5GiB")
	}
	n, _ := strconv.ParseFloat(parts[1], 64) // at worst +Inf
	if base := 1000.0; parts[2] != "" {
		if parts[3] != "" {
			base = 1024
		}
		n *= math.Pow(base, float64(strings.Index("kmgt", parts[2])+1))
	}
	if n < 1 || n > 1e18 {
		return errors.New("use a size from 1 byte to 1,000,000TB")
	}
	*s = ByteSize(math.Round(n))
	return nil
}

func (s *ByteSize) String() string { return strconv.FormatInt(int64(*s), 10) }

// Type names the value in the help.
func (*ByteSize) Type() string { return "SIZE" }

// Bytes writes a size exactly, in the largest unit that allows it.
func Bytes(n int64) string {
	text := strconv.FormatInt(n, 10) + "B"
	for i, name := range []string{"K", "M", "G", "T"} {
		if unit := int64(math.Pow(1000, float64(i+1))); n%unit == 0 {
			text = strconv.FormatInt(n/unit, 10) + name + "B"
		} else if unit := int64(1) << (10 * (i + 1)); n%unit == 0 {
			text = strconv.FormatInt(n/unit, 10) + name + "iB"
		}
	}
	return text
}

// Duration writes whole seconds as a Span reads them, such as 7d or 1h30m.
func Duration(d time.Duration) string {
	var text []byte
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d >= unit {
			text = append(strconv.AppendInt(text, int64(d/unit), 10), "dhms"[i])
			d %= unit
		}
	}
	return cmp.Or(string(text), "0s")
}

// Span is a positive duration, which may start with days: 90s, 24h, 7d, 1d12h.
type Span time.Duration

var daysText = regexp.MustCompile(`^(\d{1,5})[dD](.*)$`)

// Set reads a duration.
func (s *Span) Set(text string) error {
	var days time.Duration
	if parts := daysText.FindStringSubmatch(text); parts != nil {
		n, _ := strconv.Atoi(parts[1])
		days, text = time.Duration(n)*24*time.Hour, "0s"+parts[2]
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || days+d <= 0 {
		return errors.New("use a duration such as 90s, 24h or 7d")
	}
	*s = Span(days + d)
	return nil
}

func (s *Span) String() string {
	if *s == 0 {
		return "0"
	}
	return time.Duration(*s).String()
}

// Type names the value in the help.
func (*Span) Type() string { return "DURATION" }
