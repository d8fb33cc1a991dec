package admin

import (
	"encoding/json"
	"testing"
	"time"
)

func TestAges(t *testing.T) {
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "7D": 7 * day, "1M": 30 * day, "1m": time.Minute, "": 0, "7d": 0, "-1s": 0, "s": 0} {
		if got := parseAge(text); got != want {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}

func FuzzQueue(f *testing.F) {
	f.Add([]byte(`{"name":"s","arguments":{"x-max-age":"999999999999Y","x-max-length-bytes":"5"},"policy":null,"effective_policy_definition":[]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var q queue
		if json.Unmarshal(data, &q) == nil && q.partition().Retention.MaxAge < 0 {
			t.Errorf("%s has a negative age", data)
		}
	})
}
