package shovel_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
)

// offline is a valid definition that is never run.
var offline = keys{
	"src-uri": "amqp://app:s3cret@a.invalid", "src-queue": "orders",
	"dest-uri": "amqp://app:s3cret@b.invalid", "dest-queue": "orders",
}

func TestWrongDefinitionsAreRefusedByName(t *testing.T) {
	toStream := keys{"dest-uri": "rabbitmq-stream://b.invalid", "dest-queue": nil, "dest-super-stream": "s"}
	for mention, more := range map[string]keys{
		"src-address":                         {"src-address": "/queues/a"},
		`the nearest known one is "ack-mode"`: {"ack-mod": "no-ack"},
		`dest-protocol: "amqp10"`:             {"dest-protocol": "amqp10"},
		`src-protocol: "local"`:               {"src-protocol": "local"},
		`src-protocol "stream"`:               {"src-protocol": "stream"},
		"src-uri is missing":                  {"src-uri": nil},
		"dest-uri: not a valid URI":           {"dest-uri": "amqp://app:s3cret#@b.invalid"},
		"dest-uri: a URI must start":          {"dest-uri": "http://app:s3cret@b.invalid"},
		"src-uri mixes":                       {"src-uri": []string{"amqp://a.invalid", "rabbitmq-stream://a.invalid"}},
		"one of src-queue and src-exchange":   {"src-exchange": "x"},
		"src-super-stream needs":              {"src-super-stream": "s"},
		"dest-queue cannot be combined":       {"dest-exchange": "x"},
		"dest-key needs":                      {"dest-key": "header:k"},
		"dest-key: write":                     toStream.with(keys{"dest-key": "customer"}),
		"dest-exchange needs":                 toStream.with(keys{"dest-exchange": "x"}),
		"needs dest-super-stream":             toStream.with(keys{"dest-super-stream": nil}),
		"src-delete-after":                    {"src-delete-after": -1},
		"no-ack":                              {"src-delete-after": 5, "ack-mode": "no-ack"},
		"src-prefetch-count":                  {"src-prefetch-count": 65536},
		"reconnect-delay":                     {"reconnect-delay": -1},
		"max-reconnects":                      {"max-reconnects": -1},
		"dest-publish-properties: colour":     {"dest-publish-properties": keys{"colour": "red"}},
		"dest-queue is over 255":              {"dest-queue": strings.Repeat("é", 128)},
	} {
		_, err := shovel.ParseDefinition(offline.with(more).json())
		testutil.Fails(t, err, shovel.ErrConfig, mention)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestLoopsAreRefusedBeforeConnecting(t *testing.T) {
	here := keys{"src-uri": "amqp://localhost", "dest-uri": []string{"amqp://b.invalid", "amqp://other:pw@127.0.0.1:5672/%2f"}, "src-queue": "q"}
	exchange := here.with(keys{"src-queue": nil, "src-exchange": "x", "src-exchange-key": "a.#"})
	streams := keys{"src-uri": "rabbitmq-stream://a.invalid", "dest-uri": "rabbitmq-stream://A.invalid:5552/", "src-super-stream": "s"}
	for _, c := range []struct {
		def  keys
		loop bool
	}{
		{here.with(keys{"dest-queue": "q"}), true},
		{here, true},
		{here.with(keys{"dest-exchange": "", "dest-exchange-key": "q"}), true},
		{exchange, true},
		{exchange.with(keys{"dest-exchange": "x", "dest-exchange-key": "a.b.c"}), true},
		{streams.with(keys{"dest-super-stream": "s"}), true},
		{here.with(keys{"dest-queue": "r"}), false},
		{here.with(keys{"dest-queue": "q", "dest-uri": "amqp://localhost/other"}), false},
		{exchange.with(keys{"dest-exchange": "x", "dest-exchange-key": "b.a"}), false},
		{streams.with(keys{"dest-super-stream": "t"}), false},
	} {
		if _, err := shovel.ParseDefinition(c.def.json()); errors.Is(err, shovel.ErrLoop) != c.loop || (err != nil) != c.loop {
			t.Errorf("%s: %v", c.def.json(), err)
		}
	}
}

func TestDefinitionsAsPeopleSaveThem(t *testing.T) {
	want := offline.with(keys{"ack-mode": "on-publish", "src-prefetch-count": 10, "src-delete-after": "queue-length"}).parse(t)
	got, err := shovel.ParseDefinition([]byte("\uFEFF# moved\r\nSRC_URI: [amqp://app:s3cret@a.invalid]\r\n\r\nSrc-Queue: orders\r\n" +
		"dest-uri: amqp://app:s3cret@b.invalid\r\ndest-queue: orders\r\nack-mode: On_Publish\r\nprefetch-count: '10'\r\ndelete-after: Queue_Length"))
	if err != nil {
		t.Fatal(err)
	}
	same(t, got, want)
}

func TestPrintingADefinitionShowsNoPassword(t *testing.T) {
	def := offline.parse(t)
	var log strings.Builder
	slog.New(slog.NewJSONHandler(&log, nil)).Info("put", "definition", def)
	if text := fmt.Sprintf("%v %+v %#v %s", def, &def, def, &log); strings.Contains(text, "s3cret") || !strings.Contains(text, "a.invalid") {
		t.Fatal(text)
	}
}

// What is accepted must come back from the state file as it went in.
func FuzzDefinition(f *testing.F) {
	f.Add(offline.with(keys{"src-delete-after": 5, "dest-queue-args": keys{"x": []any{1, "a"}}, "reconnect-delay": 0.5}).json())
	f.Add([]byte("src-uri: rabbitmq-stream://a\nsrc-super-stream: s\ndest-uri: amqp://b\ndest-exchange: ''"))
	f.Fuzz(func(t *testing.T, text []byte) {
		def, err := shovel.ParseDefinition(text)
		if err != nil {
			return
		}
		saved, err := json.Marshal(def)
		again, parseErr := shovel.ParseDefinition(saved)
		if resaved, _ := json.Marshal(again); err != nil || parseErr != nil || string(resaved) != string(saved) {
			t.Fatalf("%s became %s: %v, %v", saved, resaved, err, parseErr)
		}
	})
}

func FuzzKey(f *testing.F) {
	f.Add("field:a.b[0]", []byte(`{"a":{"b":[1]}}`))
	f.Add("Property:Message_ID", []byte("x"))
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		if key, err := shovel.ParseKey(text); err == nil {
			if got, err := key(&queue.Delivery{Message: queue.Message{Body: body}}); err != nil && got != "" {
				t.Fatalf("both %q and %v", got, err)
			}
		}
	})
}
