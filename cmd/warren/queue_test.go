package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
)

func amqpShell(t *testing.T) (*shell, *amqptest.Client, *brokertest.Broker) {
	t.Parallel()
	b := brokertest.Shared(t)
	return newShell(t, b), amqptest.New(t, b, 0), b
}

func (sh *shell) ingestArgs(config string, more ...string) []string {
	return append([]string{"queue", "ingest", "--config", sh.file("ingest.yaml", config), "--until-idle", "300ms"}, more...)
}

func (sh *shell) expectLines(got []string, want ...string) {
	sh.t.Helper()
	if !slices.Equal(got, want) {
		sh.t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

const personKeys = `format: protobuf, protobuf_message_name: Person, protobuf_schema: 'syntax = "proto3"; message Person { int64 id = 1; string name = 2; }'`

func TestQueuePublishThenIngest(t *testing.T) {
	sh, c, _ := amqpShell(t)
	sh.ok(`{"user_id":9223372036854775807,"name":"<é>","tags":["a"],"address":{"zip":"7"},"extra":1}`, "queue", "publish", "--queue", "users", "--declare")
	sh.ok(`{"id":7,"name":"Ada"}`, "queue", "publish", "--config", sh.file("p.yaml", "publish: {queue: people, declare: {}, "+personKeys+"}"))
	sh.ok("plain text", "queue", "publish", "--queue", "text", "--declare")
	c.Queue("any", nil)
	c.Put("any", "{\n \"n\": 1.50\n}")
	c.Queue("raw", nil)
	c.Put("raw", "\xff")
	sh.env["TABLE"] = "t"
	rows := sh.ok("", sh.ingestArgs(`sources:
  - {queue: users, table: "${TABLE}", schema: {user_id: bigint, name: string, tags: "array<string>", address: {zip: int}, gone: date}}
  - {queue: people, `+personKeys+`}
  - {queue: text, format: string}
  - {queue: raw, format: bytes}
  - {queue: any}`)...)
	slices.Sort(rows)
	sh.expectLines(rows,
		`{"table":"any","row":{"n":1.50}}`,
		`{"table":"people","row":{"id":7,"name":"Ada"}}`,
		`{"table":"raw","row":{"value":"/w=="}}`,
		`{"table":"t","row":{"address":{"zip":7},"gone":null,"name":"<é>","tags":["a"],"user_id":9223372036854775807}}`,
		`{"table":"text","row":{"value":"plain text"}}`)
	sh.expectLines(c.Drain("users"))
}

func TestQueuePublishOptions(t *testing.T) {
	sh, c, _ := amqpShell(t)
	for _, mode := range []string{"pipelined", "sync", "batch", "off"} {
		sh.ok(`{"id":5}`+"\n"+`{"id":"x"}`, "queue", "publish", "--id-field", "id", "--config", sh.file("p.yaml", `publish:
  queue: q
  exchange: events
  routing_key: a.b
  declare: {queue: {max_priority: 5, message_ttl: 1h}, exchanges: {name: events}, bindings: {exchange: events, keys: [a.*]}}
  confirm: `+mode+`
  persistent: no
  timestamp: false
  priority: 3
  expiration: 10m
  app_id: app
  headers: {n: 1}`))
		sh.expectLines(sh.ok("", sh.ingestArgs("sources: {queue: q}", "--properties")...)[:1],
			`{"table":"q","row":{"id":5},"properties":{"app_id":"app","content_type":"application/json","correlation_id":"5","exchange":"events",`+
				`"expiration":"600000","headers":{"n":1},"message_id":"5","priority":3,"routing_key":"a.b"}}`)
	}
	c.Queue("q", amqp.Table{"x-max-priority": 5, "x-message-ttl": 3_600_000}) // Other arguments would be refused.
	sh.ok("text", "queue", "publish", "--exchange", "events", "--routing-key", "a.c")
	if d := c.Get("q"); d.DeliveryMode != amqp.Persistent || time.Since(d.Timestamp) > time.Minute || !strings.HasPrefix(d.ContentType, "text/plain") {
		t.Errorf("%+v", d)
	}
}

func TestQueuePublishFailures(t *testing.T) {
	sh, c, _ := amqpShell(t)
	sh.fails(exitFailed, "--declare", "a", "queue", "publish", "--queue", "missing")
	sh.fails(exitFailed, "no exchange", "a", "queue", "publish", "--exchange", "missing", "--routing-key", "k")
	sh.fails(exitFailed, "line 3", "{\"id\":1}\n\n{}\n{\"id\":2}", "queue", "publish", "--queue", "q", "--declare", "--id-field", "id")
	sh.expectLines(c.Drain("q"), `{"id":1}`)
	sh.fails(exitFailed, `line 1: field "n"`, `{"n":"x"}`, "queue", "publish", "--queue", "q", "--config", sh.file("p.yaml", "publish: {schema: n int}"))
	c.Queue("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	sh.fails(exitFailed, "line 2: the broker refused", "a\nb", "queue", "publish", "--queue", "full")
}

func TestQueuePublishSendsLinesAsTheyArrive(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("q", nil)
	in, typing := io.Pipe()
	defer typing.Close()
	j := sh.start(in, "queue", "publish", "--queue", "q")
	fmt.Fprintln(typing, "first")
	c.WaitReady("q", 1)
	j.interrupt()
	j.wait(exitFailed)
}

func TestQueueFilesAsPeopleSaveThem(t *testing.T) {
	sh, _, _ := amqpShell(t)
	for _, save := range []func(string) string{
		func(text string) string { return "\uFEFF\r\n" + strings.ReplaceAll(text, "\n", "\r\n\r\n") },
		func(text string) string {
			saved, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
			return string(saved)
		},
	} {
		sh.ok("", "queue", "publish", sh.file("in.jsonl", save("{\"ID\":1,\"name\":\"é\"}\n{\"id\":\"2\"}")), "--queue", "q", "--declare", "--id-field", "id")
		sh.expectLines(sh.ok("", sh.ingestArgs(save("Sources:\n  - QUEUE: q\n    On-Bad-Message: Stop\n    schema: {id: BIGINT, name: String}\n"))...),
			`{"table":"q","row":{"id":1,"name":"é"}}`, `{"table":"q","row":{"id":2,"name":null}}`)
	}
}

func TestQueueWrongUsage(t *testing.T) {
	sh := newShell(t, nil)
	for config, mention := range map[string]string{
		"sources: {queue: q}\nhartbeat: 5":                                             `line 2: hartbeat: unknown or unsupported key; the nearest known one is "heartbeat"`,
		"sources:\n- queue: q\n  schema: {n: integr}":                                  "line 3",
		"sources: {queue: q}\nurl: amqp://127.0.0.1:1\nuri: amqp://127.0.0.1:1":        "keep one",
		"sources: {queue: q}\nurl: amqp://127.0.0.1:1\nhost: 127.0.0.1":                "url cannot be combined with host",
		"sources: {queue: q}\nhost: 127.0.0.1\nport: 1\nuser: app":                     "needs a Password",
		"sources: {queue: q}\nurl: http://127.0.0.1:1":                                 ": url: URL 1",
		"sources: {queue: q}\nheartbeat: 70000":                                        "65535",
		"sources: {queue: q, format: protobuf}":                                        "protobuf_schema and protobuf_message_name",
		"sources: {queue: q, declare: {queue: {type: quorum, max_priority: 3}}}":       "MaxPriority",
		"sources: {queue: q, declare: {queue: {delivery_limit: 3}}}":                   "DeliveryLimit",
		"sources: {queue: q, global_prefetch: true, declare: {queue: {type: quorum}}}": "GlobalPrefetch",
		"sources: {queue: q}\nsink: {super_stream: s, key_field: a, key_header: a}":    "only one of",
		"sources: {queue: q}\nsink: {super_stream: s}\nack: on-delivery":               "sink",
		"sources: {queue: '${UNSET}'}":                                                 "UNSET",
		"sources: []":                                                                  "at least one",
		strings.Repeat("[", 100) + strings.Repeat("]", 100):                            "64 levels",
	} {
		sh.env["WARREN_AMQP_URL"] = "amqp://127.0.0.1:1"
		sh.fails(exitUsage, mention, "", sh.ingestArgs(config)...)
	}
	sh.fails(exitUsage, "--queue", "", "queue", "publish")
	sh.fails(exitUsage, "--declare needs --queue", "", "queue", "publish", "--exchange", "x", "--declare")
	sh.fails(exitUsage, "config", "", "queue", "ingest")
}

func TestQueueIngestBadMessages(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("q", nil)
	c.Put("q", `{"n":1}`, `{"n":300}`, `{"n":3}`)
	j := sh.start(nil, sh.ingestArgs("sources: {queue: q, schema: n tinyint}")...).wait(exitFailed)
	sh.expectLines(j.stdout.Lines(), `{"table":"q","row":{"n":1}}`)
	if said := j.stderr.String(); !strings.Contains(said, `queue "q"`) || !strings.Contains(said, `field "n"`) {
		t.Error(said)
	}
	c.WaitReady("q", 2)
	sh.fails(exitDone, "1 bad message", "", sh.ingestArgs("sources: {queue: q, schema: n tinyint, on_bad_message: skip}")...)
	sh.fails(exitFailed, `no queue 'missing'`, "", sh.ingestArgs("sources: {queue: missing}")...)
}

func TestQueueIngestKeepsItsWindowInAFile(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("q", nil)
	args := sh.ingestArgs("sources: {queue: q}\ndeduplicate: message-id\nwindow_file: " + filepath.Join(t.TempDir(), "window"))
	c.Put("q", "1", "1")
	sh.expectLines(sh.ok("", args...), `{"table":"q","row":1}`)
	c.Put("q", "1", "2")
	sh.expectLines(sh.ok("", args...), `{"table":"q","row":2}`)
}

func TestQueueIngestIntoASink(t *testing.T) {
	sh, c, _ := amqpShell(t)
	sh.ok("", "topology", "create", "s", "--partitions", "3")
	config := sh.ingestArgs("sources: [{queue: users}, {queue: people, " + personKeys + "}]\nsink: {super_stream: s, key_field: name}\ndeduplicate: correlation-id")
	for _, summary := range []string{"2 messages ingested", "2 duplicates skipped"} {
		sh.ok(`{"id": 1, "name": "hello1"}`, "queue", "publish", "--queue", "users", "--declare", "--id-field", "id")
		sh.ok(`{"id": 1, "name": "hello2"}`, "queue", "publish", "--queue", "people", "--declare", "--id-field", "id", "--config", sh.file("p.yaml", "publish: {"+personKeys+"}"))
		sh.fails(exitDone, summary, "", config...)
	}
	sh.expectLines(sh.ok("", "consume", "s", "--until-end", "--partition", "s-1"), `{"id": 1, "name": "hello1"}`)
	sh.expectLines(sh.ok("", "consume", "s", "--until-end", "--partition", "s-0"), "\x08\x01\x12\x06hello2")
	sh.expectLines(c.Drain("users"))
}

func TestQueueIngestWithACertificateAndHealth(t *testing.T) {
	sh, c, b := amqpShell(t)
	c.Queue("q", nil)
	c.Put("q", "1")
	u, err := url.Parse(b.AMQPTLSURL())
	c.Must(err)
	certs := b.Certificates()
	j := sh.start(nil, "queue", "ingest", "--metrics-listen", "127.0.0.1:0", "--config", sh.file("c.yaml", fmt.Sprintf(
		"{host: %s, port: %s, virtual_host: %q, tls_ca: %q, tls_cert: %q, tls_key: %q, external_auth: true, connection_name: importer, sources: {queue: q}}",
		u.Hostname(), u.Port(), b.VHost(), certs.CAFile, certs.CertFile, certs.KeyFile)))
	j.awaitPage("/healthz", "ok")
	var connections []struct {
		User       string
		Properties map[string]any `json:"client_properties"`
	}
	testutil.Eventually(t, "the named connection", func() bool {
		c.API("GET", "vhosts/{vhost}/connections", nil, &connections)
		for _, conn := range connections {
			if conn.Properties["connection_name"] == "importer" {
				return conn.User == certs.User && len(j.stdout.Lines()) == 1
			}
		}
		return false
	})
	j.interrupt()
	j.wait(exitDone)
}

func TestASchemaMayBeWrappedInFields(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("q", nil)
	c.Put("q", `{"id":1}`, `{"id":2,"fields":{"id":3}}`, `{}`)
	sh.expectLines(sh.ok("", sh.ingestArgs("sources: {queue: q, schema: {fields: {id: bigint}}}")...),
		`{"table":"q","row":{"id":1}}`, `{"table":"q","row":{"fields":{"id":3}}}`, `{"table":"q","row":{"fields":null}}`)
	sh.ok(`{"id":7,"name":"Ada"}`, "queue", "publish", "--config", sh.file("p.yaml", "publish: {queue: q, schema: {fields: {id: bigint}}, "+personKeys+"}"))
	sh.expectLines(sh.ok("", sh.ingestArgs("sources: {queue: q, schema: {table: db.users, fields: {id: bigint}}, "+personKeys+"}")...), `{"table":"db.users","row":{"id":7}}`)
	sh.fails(exitUsage, "if fields wraps", "", sh.ingestArgs("sources: {queue: q, schema: {primaryKey: {name: id}, fields: {id: bigint}}}")...)
	c.Put("q", `{"id":"x"}`)
	sh.fails(exitFailed, `field "id"`, "", sh.ingestArgs("sources: {queue: q, schema: {fields: {id: bigint}}}")...)
}
