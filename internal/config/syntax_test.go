package config_test

import (
	"strings"
	"testing"

	"github.com/warren/warren/internal/config"
)

func TestMistakesInTypingAreNamedWithTheirLine(t *testing.T) {
	const tab, space, comment = "it is indented with a tab", "it has a no-break", "it has a comment"
	for text, want := range map[string]string{
		"a:\n\tb: 1\n":                                  "line 2: " + tab,
		"a:\n  b: 1\n\n\n\tc: 2\n":                      "line 5: " + tab,
		"a:\n  - b: 1\n  \tc: 2\n":                      "line 3: " + tab,
		"a: |\n  x\n  \ty\nb:\n\tc: 1\n":                "line 5: " + tab,
		"a:\n\u00a0\u00a0b: 1\n":                        "line 2: " + space,
		"a: 1\nb:\u00a02\nc: 3\n":                       "line 2: " + space,
		"a:\u00a01\n\n# note\nb: 2\n":                   "line 1: " + space,
		"a:\n  - b: 1\n  \u00a0\u00a0c: 2\n":            "line 3: " + space,
		"a:\n  -\u00a0b: 1\n":                           "line 2: " + space,
		"a: 1\nb: queue\u00a0\n":                        "line 2: " + space,
		"{\n\u00a0\"a\": 1\n}":                          "line 2: " + space,
		"{\n  // why\n  \"a\": 1\n}":                    "line 2: " + comment,
		"{\n  \"a\": \"x://y\",\n  \"b\": 1 //n\n}":     "line 3: " + comment,
		"/* why */\n{\"a\": 1}":                         "line 1: " + comment,
		"a: 1\n// why\nb: 2\n":                          "line 2: " + comment,
		"a: 1\nb: queue // why\n":                       "line 2: " + comment,
		"{\n  \"a\": 1,\n  \"b\": \"x\"\n  \"c\": 2\n}": "line 4: not valid JSON",
		"a:\n  b: 1\n  c: 2\n d: 3\n":                   "line 4: not valid YAML",
	} {
		if _, err := config.Parse([]byte(text), nil); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
	for _, text := range []string{"a: amqp://b//c", "a: b\u00a0c", "a: \"\u00a0 // b\" # \u00a0", "a: |\n  // b\n  \tc\n", "{\n\t\"a\": \"\u00a0\"\n}", "{a: 1, b: /c}"} {
		if _, err := config.Parse([]byte(text), nil); err != nil {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
