package main

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
)

// diagnose runs doctor to the given status, and returns "check verdict" for each
// finding, with the whole output.
func (sh *shell) diagnose(status int, args ...string) (verdicts []string, output string) {
	sh.t.Helper()
	j := sh.start(nil, append([]string{"doctor", "--json"}, args...)...).wait(status)
	for _, line := range j.stdout.Lines() {
		var f struct{ Check, Subject, Verdict, Detail, Remedy string }
		if err := json.Unmarshal([]byte(line), &f); err != nil {
			sh.t.Fatal(err)
		}
		verdicts = append(verdicts, f.Check+" "+f.Verdict)
	}
	return verdicts, j.stdout.String()
}

func TestDoctor(t *testing.T) {
	t.Parallel() // It then comes after the private broker, and the shared one starts only once.
	b := brokertest.Shared(t)
	sh := newShell(t, b)
	sh.ok("", "topology", "create", "s", "--partitions", "2")
	user := func(p brokertest.Permissions) string {
		u, err := b.AddUser(t.Context(), p)
		if err != nil {
			t.Fatal(err)
		}
		return u.URL
	}
	wrong, _ := url.Parse(b.URL())
	wrong.User = url.UserPassword(wrong.User.Username(), "s3cret")
	closed, err := brokertest.NewProxy(b.Node(0).Addr())
	if err != nil {
		t.Fatal(err)
	}
	_ = closed.Close()

	const reached = "connect ok,version ok,stream ok,leader ok,leader ok,address ok,"
	for _, c := range []struct {
		status        int
		args          []string
		want, mention string
	}{
		{exitDone, []string{"s"}, reached + "read ok,write ok", b.Version()},
		{exitDone, nil, "connect ok,version ok,stream skip", "give a stream's name"},
		{exitFailed, []string{"nope"}, "connect ok,version ok,stream fail", "topology create"},
		{exitDone, []string{"s", "--url", user(brokertest.Permissions{Read: ".*"})}, reached + "read ok,write warn", "set_permissions"},
		{exitDone, []string{"s", "--url", user(brokertest.Permissions{Read: "s-0", Write: ".*"})}, reached + "read warn,write ok", "s-1"},
		{exitFailed, []string{"s", "--url", user(brokertest.Permissions{})}, reached + "read fail,write fail", "set_permissions"},
		{exitFailed, []string{"s", "--url", wrong.String()}, "connect fail", "password"},
		{exitFailed, []string{"--url", closed.URL(b.URL())}, "connect fail", "rabbitmq-plugins enable rabbitmq_stream"},
		{exitFailed, []string{"--url", closed.URL(b.URL()) + "," + b.URL()}, "connect fail,connect ok,version ok,stream skip", closed.Addr()},
	} {
		got, output := sh.diagnose(c.status, c.args...)
		if strings.Join(got, ",") != c.want || !strings.Contains(output, c.mention) || strings.Contains(output, "s3cret") {
			t.Errorf("want %s and %q, got:\n%s", c.want, c.mention, output)
		}
	}
	if got := sh.ok("", "doctor", "s"); !slices.Contains(got, "ok    stream   s: 2 partitions") {
		t.Errorf("got %q", got)
	}
	if got := sh.ok("", "topology", "show", "s", "--json"); strings.Count(strings.Join(got, ""), `"last_offset":null`) != 2 {
		t.Errorf("the doctor stored something: %q", got)
	}
}

// TestPrivateBroker has the cases that need a node with settings of its own.
func TestPrivateBroker(t *testing.T) {
	b := brokertest.New(t, brokertest.Config{Proxied: true, Conf: []string{"management_agent.disable_metrics_collector = true"}})
	t.Run("without statistics it shows what can be known", func(t *testing.T) { withoutStatistics(t, b) })
	t.Run("doctor finds an unreachable advertised address", func(t *testing.T) { unreachableAddress(t, b) })
}

func unreachableAddress(t *testing.T, b *brokertest.Broker) {
	sh := newShell(t, b)
	sh.ok("", "topology", "create", "plain", "--plain")
	direct, _ := url.Parse(b.URL())
	direct.Host = b.Node(0).DirectAddr()
	b.Node(0).Proxy().Refuse(true)

	got, output := sh.diagnose(exitFailed, "plain", "--url", direct.String())
	if strings.Join(got, ",") != "connect ok,version ok,stream ok,leader ok,address fail,access skip" || !strings.Contains(output, "stream.advertised_host") {
		t.Errorf("got:\n%s", output)
	}
	got, output = sh.diagnose(exitDone, "plain", "--url", direct.String(), "--load-balancer")
	if !slices.Contains(got, "write ok") {
		t.Errorf("behind a balancer:\n%s", output)
	}
}
