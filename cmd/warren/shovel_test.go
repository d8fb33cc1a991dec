package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/warren/warren/internal/testutil"
)

// announced waits for the address that the job prints after some words.
func (j *job) announced(words string) string {
	j.t.Helper()
	var found []string
	testutil.Eventually(j.t, words, func() bool {
		found = regexp.MustCompile(words + `(127\.0\.0\.1:\d+)`).FindStringSubmatch(j.stderr.String())
		return found != nil
	})
	return found[1]
}

// awaitPage waits for a page of the job's --metrics-listen to hold some text.
func (j *job) awaitPage(path, text string) {
	j.t.Helper()
	address, client := j.announced("metrics are at http://"), http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	testutil.Eventually(j.t, text+" in "+path, func() bool {
		resp, err := client.Get("http://" + address + path)
		if err != nil {
			j.t.Fatal(err)
		}
		defer resp.Body.Close()
		page, _ := io.ReadAll(resp.Body)
		return strings.Contains(string(page), text)
	})
}

func between(url, src, dest, more string) string {
	return fmt.Sprintf(`{"src-uri": %q, "src-queue": %q, "dest-uri": %[1]q, "dest-queue": %[3]q%s}`, url, src, dest, more)
}

func TestShovelRunEndsWithItsShovels(t *testing.T) {
	sh, c, _ := amqpShell(t)
	c.Queue("a", nil)
	c.Put("a", "1", "2")
	drain := "shovels:\n  drain: " + between("${WARREN_AMQP_URL}", "a", "b", `, "src-delete-after": "queue-length"`)
	sh.fails(exitDone, "2 messages moved", "", "shovel", "run", "--config", sh.file("s.yaml", drain))
	sh.expectLines(c.Drain("b"), "1", "2")
	sh.fails(exitFailed, `"broken" was terminated: source: `, "", "shovel", "run", "--config",
		sh.file("s.yaml", drain+"\n  broken: "+between(c.URL, "missing", "b", `, "src-predeclared": true, "reconnect-delay": 0`)))
}

func TestShovelWrongUsage(t *testing.T) {
	sh := newShell(t, nil)
	const url = "amqp://app:s3cret@127.0.0.1:1"
	for mention, args := range map[string][]string{
		"--config":                 {"run"},
		"line 2: shovels.loop":     {"run", "--config", sh.file("s.yaml", "shovels:\n  loop: "+between(url, "a", "a", ""))},
		"src-address":              {"put", "a", sh.file("d.json", between(url, "a", "b", `, "src-address": "x"`))},
		"both a user and":          {"run", "--listen", "127.0.0.1:0", "--listen-user", "admin"},
		"version 9":                {"run", "--state", sh.file("state.json", `{"version":9}`)},
		"--api (or WARREN_API) mu": {"status"},
	} {
		if said := sh.fails(exitUsage, mention, "", append([]string{"shovel"}, args...)...); strings.Contains(said, "s3cret") {
			t.Error(said)
		}
	}
}

func TestShovelReloadsOnSIGHUP(t *testing.T) {
	sh, c, _ := amqpShell(t)
	path := sh.file("s.yaml", "shovels: {first: "+between(c.URL, "a", "dest", "")+"}")
	child := testutil.StartChild(t, realMain, "shovel", "run", "--config", path)
	c.WaitConsumers("a", 1)
	for _, content := range []string{"shovels: [broken", "shovels: {second: " + between(c.URL, "b", "dest", "") + "}"} {
		c.Must(os.WriteFile(path, []byte(content), 0o600))
		c.Must(child.Signal(syscall.SIGHUP))
	}
	c.WaitConsumers("b", 1)
	c.WaitConsumers("a", 0)
	c.Must(child.Signal(syscall.SIGTERM))
	c.Must(child.Wait())
}

func (sh *shell) awaitShovel(text string, api ...string) {
	sh.t.Helper()
	testutil.Eventually(sh.t, text, func() bool {
		return strings.Contains(strings.Join(sh.ok("", append([]string{"shovel", "status", "--json"}, api...)...), "\n"), text)
	})
}

func TestShovelCommandsServeBothAPIs(t *testing.T) {
	for _, server := range []string{"warren", "plugin"} {
		t.Run(server, func(t *testing.T) {
			sh, c, b := amqpShell(t)
			api := []string{"--api", b.ManagementURL(), "--vhost", b.VHost()}
			if server == "warren" {
				sh.env["WARREN_LISTEN_USER"], sh.env["WARREN_LISTEN_PASSWORD"] = "admin", "p@ss"
				address := sh.start(nil, "shovel", "run", "--listen", "127.0.0.1:0").announced("listening on ")
				sh.fails(exitFailed, "401", "", "shovel", "status", "--api", "http://"+address)
				api[1] = "http://admin:p%40ss@" + address + "/api/"
			}
			do := func(args ...string) []string { return append(append([]string{"shovel"}, args...), api...) }
			const name = "a/b é?"
			sh.ok("", do("put", name, sh.file("d.json", `{"value":`+between(c.URL, "a", "b", `, "reconnect-delay": 1, "src-delete-after": 9`)+"}"))...)
			sh.awaitShovel(`"state":"running"`, api...)
			c.Put("a", "1")
			c.WaitReady("b", 1)
			if rows := sh.ok("", do("status")...); len(rows) != 2 || !strings.HasPrefix(rows[1], name) || !strings.Contains(rows[1], "running") {
				t.Errorf("%q", rows)
			}
			sh.ok("", do("delete", name)...)
			c.WaitConsumers("a", 0)
			sh.fails(exitFailed, "404", "", do("delete", name)...)
		})
	}
}

func TestShovelStateAndMetrics(t *testing.T) {
	sh, c, _ := amqpShell(t)
	state := filepath.Join(t.TempDir(), "state.json")
	j := sh.start(nil, "shovel", "run", "--listen", "127.0.0.1:0", "--state", state)
	definition := fmt.Sprintf("{src-uri: %q, src-queue: a, dest-uri: %[1]q, dest-exchange: amq.fanout}", c.URL)
	sh.ok("", "shovel", "put", "kept", sh.file("d.yaml", definition), "--api", "http://"+j.announced("listening on "))
	j.interrupt()
	j.wait(exitDone)

	j = sh.start(nil, "shovel", "run", "--state", state, "--metrics-listen", "127.0.0.1:0")
	j.awaitPage("/healthz", "ok")
	c.Put("a", "1")
	j.awaitPage("/healthz", "unroutable")
	c.Queue("b", nil)
	c.Bind("b", "amq.fanout", "")
	j.awaitPage("/metrics", `warren_shovel_forwarded_total{shovel="kept",vhost="/"} 1`)
}
