package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
)

// decode runs a command that prints a JSON object on each line.
func decode[T any](sh *shell, args ...string) (values []T) {
	sh.t.Helper()
	for _, line := range sh.ok("", append(args, "--json")...) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			sh.t.Fatalf("%v: %s", err, line)
		}
		values = append(values, v)
	}
	return values
}

type partitionInfo struct {
	Partition, Leader string
	Replicas          []string
	FirstOffset       *int64 `json:"first_offset"`
	LastOffset        *int64 `json:"last_offset"`
}

func offsetCell(offset *int64) string {
	if offset == nil {
		return ""
	}
	return fmt.Sprint(*offset)
}

func TestTopology(t *testing.T) {
	b := brokertest.Shared(t)
	sh := newShell(t, b)
	create := []string{"topology", "create", "orders", "--binding-keys", "amer, émea", "--max-age", "7d", "--max-bytes", "10GB"}
	sh.ok("", create...)
	sh.ok("", create...)
	sh.fails(exitFailed, "orders", "", "topology", "create", "orders", "--partitions", "2")
	sh.ok("a\nb\n", "produce", "orders", "--key", "émea", "--routing", "key")

	got := decode[partitionInfo](sh, "topology", "show", "orders")
	if len(got) != 2 || got[0].Partition != "orders-amer" || got[0].LastOffset != nil || got[0].Leader != b.Node(0).Addr() ||
		got[1].Partition != "orders-émea" || offsetCell(got[1].FirstOffset) != "0" || offsetCell(got[1].LastOffset) != "1" {
		t.Errorf("got %+v", got)
	}
	if got := sh.ok("", "topology", "show", "orders"); len(got) != 3 || !strings.HasPrefix(got[2], "orders-émea") {
		t.Errorf("got %q", got)
	}
	sh.ok("", "topology", "delete", "orders")
	sh.fails(exitFailed, "orders", "", "topology", "show", "orders")
	sh.fails(exitFailed, "orders", "", "topology", "delete", "orders")
}

func TestFlagsAreCheckedBeforeConnecting(t *testing.T) {
	sh := newShell(t, nil)
	for line, mention := range map[string]string{
		"topology create s":                                "partitions",
		"topology create s --partitions 0":                 "use 1 to",
		"topology create s --partitions 2 --plain":         "plain",
		"topology create s --binding-keys a,a":             `"a"`,
		"topology create s --partitions 2 --max-age 7":     "7d",
		"topology create s --partitions 2 --max-bytes -1":  "500MB",
		"topology show":                                    "NAME is missing",
		"produce s no-such-file":                           "no-such-file",
		"produce s .":                                      "directory",
		"produce s --routing key":                          "needs a key",
		"produce s --routing modulo":                       "hash or key",
		"produce s --key a --key-field b":                  "key-field",
		"produce s --key-field a[":                         "--key-field",
		"produce s --compression zip":                      "gzip",
		"produce s --metrics-listen 9464":                  "HOST:PORT",
		"produce s --tls-ca no-such-file":                  "--tls-ca",
		"consume s --from yesterday":                       "15m",
		"consume s --max 0":                                "1 or more",
		"consume s --group=":                               "--group is empty",
		"consume s --tail -1":                              "0 or more",
		"consume s --tail 1 --from first":                  "tail",
		"consume s --until next":                           "--until-end",
		"consume s --until 2999-01-01T00:00:00Z --group g": "future",
		"consume s --on-bad-message park":                  "stop or skip",
		"produce s --header k":                             "NAME=VALUE",
		"produce s --header k=1 --header k=2":              "twice",
		"produce s --json --key a":                         "json",
		"produce s --name n --no-deduplication":            "no-deduplication",
		"copy s":                                           "DEST is missing",
		"copy s d --dest-url host":                         "the destination",
		"redrive s":                                        `"to"`,
		"topology alter s":                                 "--max-age",
		"topology list":                                    "--management-url",
		"topology alter s --max-age 1h":                    "--management-url",
		"group list s":                                     "--management-url",
		"group describe s g":                               "--management-url",
		"lag --all":                                        "--management-url",
		"top":                                              "--management-url",
		"top s":                                            "--management-url",
		"topology list --management-url host:15672":        "http://",
		"lag s --group g --max-lag -1":                     "0 or more",
		"lag s":                                            "group",
		"lag s --group g --interval 1s":                    "--watch",
		"offsets reset s --group g":                        `"to"`,
		"topology grow s":                                  "partitions",
		"topology grow s --partitions 2 --amqp-url h":      "amqp://",
		"doctor --url amqp://127.0.0.1:0":                  "rabbitmq-stream://",
	} {
		sh.fails(exitUsage, mention, "", strings.Fields(line)...)
	}
}

func TestCredentials(t *testing.T) {
	b := brokertest.Shared(t)
	sh := newShell(t, b)
	sh.ok("", "topology", "create", "s", "--plain")
	u, err := b.AddUser(t.Context(), brokertest.Permissions{Write: ".*"})
	if err != nil {
		t.Fatal(err)
	}
	sh.env["WARREN_URL"] = strings.Replace(u.URL, ":"+u.Password+"@", "@", 1)
	sh.fails(exitFailed, "password", "x\n", "produce", "s")
	sh.ok("x\n", "produce", "s", "--password-file", sh.file("password", u.Password+"\r\n"))
	sh.env["WARREN_PASSWORD"] = u.Password
	sh.ok("x\n", "produce", "s")

	certs := b.Certificates()
	if certs == nil {
		t.Skip("a broker named in the environment has no certificates")
	}
	sh.env["WARREN_URL"], sh.env["WARREN_PASSWORD"] = b.TLSURL(), ""
	sh.fails(exitFailed, "certificate", "x\n", "produce", "s")
	sh.ok("x\n", "produce", "s", "--tls-ca", certs.CAFile)
	sh.env["WARREN_PASSWORD"], sh.env["WARREN_TLS_CA"] = "wrong", certs.CAFile
	sh.ok("x\n", "produce", "s", "--external-auth", "--tls-cert", certs.CertFile, "--tls-key", certs.KeyFile)
	sh.ok("", "doctor", "s", "--external-auth", "--tls-cert", certs.CertFile, "--tls-key", certs.KeyFile)
	sh.fails(exitUsage, "certificate", "x\n", "produce", "s", "--external-auth")
	sh.fails(exitUsage, "--tls-cert", "x\n", "produce", "s", "--tls-cert", certs.CertFile)
}

func TestTopologyGrow(t *testing.T) {
	t.Parallel()
	sh := newShell(t, brokertest.Shared(t))
	sh.ok("", "topology", "create", "s", "--partitions", "2", "--max-age", "1d")
	want := sh.fill(0, 100)
	sh.fails(exitFailed, "--max-age", "", "topology", "grow", "s", "--partitions", "4")
	shrink := sh.start(nil, "topology", "grow", "s", "--partitions", "1", "--max-age", "1d").wait(exitFailed)
	if said := shrink.stderr.String(); !strings.Contains(said, "shrink") || strings.Contains(said, "--max-age") {
		t.Errorf("a refusal to shrink should not blame the retention flags: %q", said)
	}

	grow := []string{"topology", "grow", "s", "--partitions", "4", "--max-age", "1d"}
	j := sh.start(nil, grow...).wait(exitDone)
	sh.expectLines(j.stdout.Lines(), "s-2", "s-3")
	if said := j.stderr.String(); !strings.Contains(said, "before its older ones") || !strings.Contains(said, "still stores each message once") {
		t.Errorf("no warning in %q", said)
	}
	sh.fails(exitDone, "already", "", grow...)
	sameLines(t, sh.read(), want...)
	sh.fill(100, 200)
	if len(sh.read("--partition", "2", "--partition", "3")) == 0 {
		t.Error("the new partitions are not used")
	}
}
