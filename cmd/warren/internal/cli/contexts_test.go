package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestListedURLsHaveNoPassword(t *testing.T) {
	for _, list := range []string{
		"amqp://me:s3cret@a, amqp://me:s3cret@b", "amqp://me:s3c,ret@a", "http://me:12/s3cret@a", "http://me:s3cret#@a",
		"me:s3cret@a", "amqps://a?password=s3cret", "amqp://me:s3cret x@a",
	} {
		if got := withoutPasswords(list); strings.Contains(got, "s3c") {
			t.Errorf("%s is listed as %s", list, got)
		}
	}
}

func FuzzContextsFile(f *testing.F) {
	f.Add([]byte(`{"current":"a","contexts":[{"name":"a","url":"rabbitmq-stream://h","load_balancer":true}]}`))
	f.Add([]byte("contexts:\n  - name: é\n    amqp-url: amqp://h\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := parseContexts(text)
		if err != nil {
			return
		}
		written, _ := json.Marshal(file)
		again, err := parseContexts(written)
		if err != nil || again.Current != file.Current || !slices.Equal(again.Contexts, file.Contexts) {
			t.Errorf("%q is written as %s, and read back as %+v, %v", text, written, again, err)
		}
	})
}
