package main

import (
	"encoding/json"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/superstream"
)

func TestStreamsAndQueuesPrintHeadersAlike(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("q", nil)
	sh.ok("", "topology", "create", "s", "--plain")
	message := amqp.Publishing{Body: []byte("1"), CorrelationId: "\xff", Headers: amqp.Table{
		"x-bytes": []byte{0xfe}, "x-text": "caf\xe9", "x-table": []any{amqp.Table{"count": int64(1), "queue": "a"}},
	}}
	c.Publish("", "s", message)
	message.Headers["price"] = amqp.Decimal{Scale: 3, Value: -50}
	c.Publish("", "q", message)
	stream, queue := sh.ok("", "consume", "s", "--until-end", "--json")[0], sh.ok("", sh.ingestArgs("sources: {queue: q}", "--properties")...)[0]
	for _, want := range []string{`"correlation_id":{"base64":"/w=="}`, `"x-bytes":{"base64":"/g=="}`, `"x-text":{"base64":"Y2Fm6Q=="}`, `"x-table":[{"count":1,"queue":"a"}]`} {
		if !strings.Contains(stream, want) || !strings.Contains(queue, want) {
			t.Errorf("want %s in both of\n%s\n%s", want, stream, queue)
		}
	}
	if !strings.Contains(queue, `"price":-0.050`) {
		t.Errorf("the decimal is lost in %s", queue)
	}
}

func TestADeepHeaderDoesNotStopConsume(t *testing.T) {
	sh, c, _ := amqpShell(t)
	sh.ok("", "topology", "create", "s", "--plain")
	var deep any = "end"
	for range 70 {
		deep = []any{deep}
	}
	c.Publish("", "s", amqp.Publishing{Body: []byte("deep"), Headers: amqp.Table{"x-deep": deep}}, amqp.Publishing{Body: []byte("next")})
	lines := sh.ok("", "consume", "s", "--until-end", "--json")
	var first struct {
		Body  string
		Error string `json:"properties_error"`
		Raw   []byte `json:"raw_base64"`
	}
	c.Must(json.Unmarshal([]byte(lines[0]), &first))
	if _, err := (&superstream.Delivery{Raw: first.Raw}).Properties(); len(lines) != 2 || first.Body != "deep" || err == nil || err.Error() != first.Error {
		t.Errorf("got %q", lines)
	}
}
