package codec

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/internal/timetext"
)

var (
	errNotNumber = errors.New("it is not a number")
	errRange     = errors.New("it is out of range")
	errFraction  = errors.New("digits after the point would be lost")
)

// parseScalar reads a scalar from its text. Only a value that was a string at
// its source, which quoted tells, can be one of the textual types.
func (t *Type) parseScalar(text string, quoted bool) (v any, err error) {
	switch {
	case t.kind == kindBoolean:
		v, err = parseBool(text)
	case t.kind <= kindBigint:
		v, err = parseInteger(text, t.kind)
	case t.kind == kindFloat:
		var f float64
		f, err = parseFloat(text, 32)
		v = float32(f)
	case t.kind == kindDouble:
		v, err = parseFloat(text, 64)
	case t.kind == kindDecimal:
		v, err = parseDecimal(text, t.precision, t.scale)
	case !quoted:
		err = errors.New("it is a number or a boolean, so write it in quotes or change the field's type")
	case t.kind == kindString:
		v = text
		if !utf8.ValidString(text) {
			err = errors.New("it is not valid UTF-8")
		}
	case t.kind == kindBytes:
		v, err = parseBytes(text)
	default:
		v, err = parseTemporal(text, t.kind)
	}
	if err != nil {
		return nil, fmt.Errorf("%s does not fit %s: %w", excerpt(text), t, err)
	}
	return v, nil
}

func parseBool(text string) (bool, error) {
	if v := strings.EqualFold(text, "true"); v || strings.EqualFold(text, "false") {
		return v, nil
	}
	return false, errors.New("write true or false")
}

func parseInteger(text string, k kind) (any, error) {
	bits := 8 << (k - kindTinyint)
	n, err := strconv.ParseInt(text, 10, bits)
	if err != nil { // It may still be whole, as 1.0 and 1e3 are.
		whole, err := parseDecimal(text, 19, 0)
		if err != nil {
			return nil, err
		}
		if n, err = strconv.ParseInt(string(whole), 10, bits); err != nil {
			return nil, errRange
		}
	}
	switch k { // parseInt checked the range
	case kindTinyint:
		return int8(n), nil
	case kindSmallint:
		return int16(n), nil
	case kindInt:
		return int32(n), nil
	default:
		return n, nil
	}
}

func parseFloat(text string, bits int) (float64, error) {
	switch text {
	case "NaN":
		return math.NaN(), nil
	case "Infinity":
		return math.Inf(1), nil
	case "-Infinity":
		return math.Inf(-1), nil
	}
	n, err := splitNumber(text)
	if err != nil {
		return 0, err
	}
	f, err := strconv.ParseFloat(strings.TrimSpace(text), bits)
	if err != nil || (f == 0 && n.digits != "") {
		return 0, errRange
	}
	return f, nil
}

// number is digits times ten to the exponent. The digits have no leading or
// trailing zeros, so zero has none.
type number struct {
	negative bool
	digits   string
	exponent int
}

func splitNumber(text string) (n number, err error) {
	text = strings.TrimSpace(text)
	text, n.negative = strings.CutPrefix(text, "-")
	if !n.negative {
		text = strings.TrimPrefix(text, "+")
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		exponent, err := strconv.ParseInt(text[i+1:], 10, 24)
		if errors.Is(err, strconv.ErrRange) {
			return n, errRange
		} else if err != nil {
			return n, errNotNumber
		}
		text, n.exponent = text[:i], int(exponent)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	all := whole + fraction
	if all == "" || strings.Trim(all, "0123456789") != "" {
		return n, errNotNumber
	}
	significant := strings.TrimRight(all, "0")
	n.exponent += len(all) - len(significant) - len(fraction)
	n.digits = strings.TrimLeft(significant, "0")
	if n.digits == "" {
		return number{}, nil
	}
	return n, nil
}

// parseDecimal works on the digits as text, so that a huge exponent is refused
// at no cost and nothing is ever rounded.
func parseDecimal(text string, precision, scale int) (Decimal, error) {
	n, err := splitNumber(text)
	switch {
	case err != nil:
		return "", err
	case n.exponent < -scale:
		return "", errFraction
	case len(n.digits)+n.exponent > precision-scale:
		return "", errRange
	}
	out := n.digits + strings.Repeat("0", n.exponent+scale)
	out = strings.Repeat("0", max(0, scale+1-len(out))) + out
	if scale > 0 {
		out = out[:len(out)-scale] + "." + out[len(out)-scale:]
	}
	if n.negative {
		out = "-" + out
	}
	return Decimal(out), nil
}

func parseBytes(text string) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	b, err := encoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return nil, errors.New("write it in base64")
	}
	return b, nil
}

var temporalLayouts = map[kind][]string{
	kindDate:      {time.DateOnly},
	kindTime:      {time.TimeOnly, "15:04"},
	kindTimestamp: {time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly},
}

func parseTemporal(text string, k kind) (any, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	if i := strings.IndexAny(text, ".,"); i >= 0 {
		rest := text[i+1:]
		fraction := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
		if len(strings.TrimRight(fraction, "0")) > 9 {
			return nil, errFraction
		}
	}
	var (
		t   time.Time
		err error
	)
	for _, layout := range temporalLayouts[k] {
		if t, err = time.Parse(layout, text); err == nil {
			break
		}
	}
	if err != nil && k == kindTimestamp {
		t, err = timetext.Parse(text)
	}
	switch {
	case err != nil:
	case k == kindDate:
		return Date{t.Year(), t.Month(), t.Day()}, nil
	case k == kindTime:
		return TimeOfDay(t.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC))), nil
	case t.UTC().Year() < 0 || t.UTC().Year() > 9999:
		return nil, errRange
	default:
		return t.UTC(), nil
	}
	example := time.Date(2026, 1, 31, 15, 4, 5, 0, time.UTC).Format(temporalLayouts[k][0])
	return nil, fmt.Errorf("write it as in %s", example)
}
