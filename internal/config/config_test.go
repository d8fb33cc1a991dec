package config

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

type settings struct {
	URL       string         `json:"url" alias:"uri"`
	Port      uint16         `json:"port"`
	Durable   *bool          `json:"durable"`
	Heartbeat Seconds        `json:"heartbeat"`
	TTL       time.Duration  `json:"message_ttl"`
	Policy    string         `json:"on_bad_message" enum:"stop,dead-letter"`
	Keys      []string       `json:"keys"`
	Arguments map[string]any `json:"arguments"`
}

func load(doc string) (s settings, err error) {
	n, err := Parse([]byte(doc), func(name string) string { return map[string]string{"PORT": "5672", "ODD": "a: #\n[b"}[name] })
	if err == nil {
		err = n.Decode(&s)
	}
	return s, err
}

const clean = `url: amqp://h/😀
port: 5672
durable: false
heartbeat: 5
message_ttl: 1m
on_bad_message: dead-letter
keys: [a]
arguments: {x-Max: 9007199254740993, s: "1", l: [true, 1.5, null]}
`

func TestSpellingsGiveOneResult(t *testing.T) {
	want := settings{
		"amqp://h/😀", 5672, new(false), Seconds(5 * time.Second), time.Minute, "dead-letter", []string{"a"},
		map[string]any{"x-Max": int64(9007199254740993), "s": "1", "l": []any{true, 1.5, nil}},
	}
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, doc := range map[string]string{
		"clean": clean, "BOM": "\xef\xbb\xbf" + clean, "CRLF and blank lines": strings.ReplaceAll(clean, "\n", "\r\n\r\n"), "UTF-16": string(wide),
		"markers":  "---\n" + clean + "---\n",
		"merge":    "<<: {port: 1, keys: b}\n" + clean,
		"variable": strings.NewReplacer("5672", "${PORT}", "1m", "${UNSET:-1m}").Replace(clean),
		"spelling": strings.NewReplacer("url", "URI", "on_bad_message: dead-letter", "On-Bad-Message: DEAD_LETTER", "false", "No", "[a]", "a", ": 5\n", ": 5 S\n").Replace(clean),
		"JSON": `{	"url":"amqp:\/\/h\/\ud83d\ude00","port":"5672","durable":false,"heartbeat":5.0,"message_ttl":"60s",
			"onBadMessage":"dead-letter","keys":["a"],"arguments":{"x-Max":9007199254740993,"s":"1","l":[true,1.5,null]}}`,
	} {
		if got, err := load(doc); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got, err := load("url: ${ODD} $${PORT} $x"); err != nil || got.URL != "a: #\n[b ${PORT} $x" {
		t.Errorf("got %q, %v", got.URL, err)
	}
}

func TestErrors(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("arguments:\n  a0: &a0 [1,1,1,1,1,1,1,1]\n")
	for i := 1; i < 12; i++ {
		fmt.Fprintf(&bomb, "  a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for _, c := range [][2]string{
		{"\nhartbeat: 1", `line 2: hartbeat: unknown or unsupported key; the nearest known one is "heartbeat"`},
		{"{\n\n\"prt\": 1}", `line 3: prt: unknown or unsupported key; the nearest known one is "port"`},
		{"queue: a", "line 1: queue: unknown or unsupported key; the known ones here are "},
		{"```yaml\nport: 1\n```", "not valid YAML or JSON"},
		{"url: a\nuri: b", "line 2: uri: url sets the same thing"},
		{"url: a\nurl: b", "line 2: url: the key appears twice"},
		{"port: 65536", "out of range"},
		{"port: 1.5", "whole number"},
		{"port: amqp://u:s3cret@h", "whole number"},
		{"{amqp://u:s3cret@h}", "unknown"},
		{"message_ttl: 60000", "with its unit"},
		{"on_bad_message: skip", `"skip" is not supported: use one of stop, dead-letter`},
		{"url: ${NOPE}", "NOPE is not set"},
		{"url: [a]", "single value"},
		{"url: a\n\tport: 1", "line 2"},
		{"url: a\n---\nurl: b", "second document"},
		{"# nothing", "no settings"},
		{"arguments: {a: 99999999999999999999}", "64 bits"},
		{"arguments: &a {a: *a}", "64 levels"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), "64 levels"},
		{bomb.String(), "more than 200000 values"},
		{strings.Repeat(" ", MaxSize+1), "4 MiB"},
	} {
		if _, err := load(c[0]); err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.40q: got %v, want %q", c[0], err, c[1])
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(clean)
	f.Add(`{"keys":["a"],"arguments":{"a":[{}]}}`)
	f.Fuzz(func(t *testing.T, doc string) {
		if s, err := load(doc); err == nil && s.Policy != "" && s.Policy != "stop" && s.Policy != "dead-letter" {
			t.Fatalf("accepted the policy %q", s.Policy)
		}
	})
}

// What is allocated in all bounds both the memory and the time, on any machine.
func TestNoDocumentCostsMuch(t *testing.T) {
	items := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	nested := strings.Repeat("{"+strings.Repeat("k", 80)+": ", 58)
	for name, doc := range map[string]string{
		"long paths":        "arguments: {a: &a " + items("1", 440) + ", b: " + nested + items("*a", 440) + strings.Repeat("}", 59),
		"aliased variables": "arguments: {s: &s '" + strings.Repeat("${X:-y} ", 900) + "', a: &a " + items("*s", 300) + ", b: " + items("*a", 290) + "}",
		"dense YAML":        "keys: " + items("1", MaxSize/2-10),
		"dense JSON":        items("1", MaxSize/2-10),
		"most values":       "keys: " + items("1", 199_000),
		"open variables":    "url: " + strings.Repeat("${X:-", 190_000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := load(doc)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 100e6 {
			t.Errorf("%s: %d bytes took %d MB, with error %v", name, len(doc), used/1e6, err)
		}
	}
}
