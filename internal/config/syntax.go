package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// The mistakes that an editor does not show, or that another format allows.
var (
	errTab      = errors.New("it is indented with a tab, which YAML does not allow: use spaces")
	errOddSpace = errors.New("it has a no-break or other special space, as text copied from a web page does: type plain spaces in its place")
	errComment  = errors.New("it has a comment with // or /*, which neither JSON nor YAML allows: remove it, or begin it with #")
)

// oddSpace is a character that looks like a space, or like nothing, and that YAML takes for a letter.
const oddSpace = `[\x{a0}\x{2000}-\x{200b}\x{202f}\x{205f}\x{3000}]`

var (
	// strayOddSpace matches one that was meant to indent or to separate.
	strayOddSpace = regexp.MustCompile(`(?:^\s*-?|[:,\[{])\s*` + oddSpace + `|` + oddSpace + `\s*(?:$|[:#])`)
	tabIndent     = regexp.MustCompile(`^[ -]*\t`)
	slashComment  = regexp.MustCompile(`(?:^|[\s,{\[])/[/*]`)
	quotedText    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^']*'|(?:^|\s)#.*`)
	parserPrefix  = regexp.MustCompile(`^yaml: (?:line \d+: )?`)
	jsonStart     = regexp.MustCompile(`^\s*[{\[]\s*["{]`)
)

// checkPlain finds those mistakes in text without quotes, where they would pass as part of it.
func checkPlain(y *yaml.Node) error {
	switch {
	case y.Kind != yaml.ScalarNode || y.Style != 0:
	case strings.ContainsFunc(y.Value, func(r rune) bool { return r > unicode.MaxASCII }) && strayOddSpace.MatchString(y.Value): // Most values are spared the search.
		return fmt.Errorf("line %d: %w", y.Line, errOddSpace)
	case strings.HasPrefix(y.Value, "// ") || strings.HasPrefix(y.Value, "/* ") || strings.Contains(y.Value, " // ") || strings.Contains(y.Value, " /* "):
		return fmt.Errorf("line %d: %w; if it is part of the value, put that in quotes", y.Line, errComment)
	}
	return nil
}

// checkJSON refuses a comment or a special space in what is JSON up to there.
func checkJSON(data []byte) error {
	line, rest, _ := jsonFault(data)
	switch {
	case bytes.HasPrefix(rest, []byte("//")) || bytes.HasPrefix(rest, []byte("/*")):
		return fmt.Errorf("line %d: %w", line, errComment)
	case strayOddSpace.Match(rest[:min(len(rest), 3)]):
		return fmt.Errorf("line %d: %w", line, errOddSpace)
	}
	return nil
}

// jsonFault gives the line at which data stops being JSON, and the text from there on.
func jsonFault(data []byte) (line int, rest []byte, cause error) {
	cause = json.Unmarshal(data, new(json.RawMessage))
	at := 0
	if syntax, ok := errors.AsType[*json.SyntaxError](cause); ok {
		at = max(int(syntax.Offset)-1, 0)
	}
	return 1 + bytes.Count(data[:at], []byte("\n")), data[at:], cause
}

// maxSearched is the largest document in which explain parses again to find a line.
const maxSearched = 256 << 10

// explain gives the line and the cause of the YAML parser's failure. The parser's own line
// is often that of the block around the fault.
func explain(data []byte, failure error) error {
	if jsonStart.Match(data) {
		line, _, cause := jsonFault(data)
		return fmt.Errorf("line %d: not valid JSON: %w", line, cause)
	}
	if len(data) > maxSearched {
		return fmt.Errorf("not valid YAML or JSON: %s", strings.TrimPrefix(failure.Error(), "yaml: "))
	}
	lines := bytes.SplitAfter(data, []byte("\n"))
	last := sort.Search(len(lines)-1, func(i int) bool {
		err := firstFailure(bytes.Join(lines[:i+1], nil))
		return err != nil && err.Error() == failure.Error()
	})
	bare := func(i int) []byte { return quotedText.ReplaceAll(lines[i], []byte(`""`)) }
	// The first two make text of their line, and the parser fails only at the next key.
	for i := last; i >= 0 && (i >= last-1 || len(bytes.Trim(bare(i+1), "\" \n")) == 0); i-- {
		switch {
		case strayOddSpace.Match(bare(i)):
			return fmt.Errorf("line %d: %w", i+1, errOddSpace)
		case slashComment.Match(bare(i)):
			return fmt.Errorf("line %d: %w", i+1, errComment)
		case i == last && tabIndent.Match(lines[i]):
			return fmt.Errorf("line %d: %w", i+1, errTab)
		}
	}
	return fmt.Errorf("line %d: not valid YAML or JSON: %s", last+1, parserPrefix.ReplaceAllString(failure.Error(), ""))
}

func firstFailure(data []byte) (err error) {
	for dec := yaml.NewDecoder(bytes.NewReader(data)); err == nil; {
		err = dec.Decode(new(yaml.Node))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
