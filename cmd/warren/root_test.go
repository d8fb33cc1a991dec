package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
)

func TestWrongUsageExits2(t *testing.T) {
	sh := newShell(t, nil)
	sh.fails(exitUsage, "a command is missing", "")
	sh.fails(exitUsage, `did you mean "version"`, "", "vesrion")
	sh.fails(exitUsage, "--nope", "", "version", "--nope")
	sh.fails(exitUsage, "--log-level", "", "version", "--log-level", "loud")
	sh.fails(exitUsage, `--\u001b[2J`, "", "version", "--\x1b[2J")
	sh.fails(exitUsage, "amqp://me:xxxxx@host", "", "version", "amqp://me:s3cr@t@host")
}

func TestEveryCommandHasAnExample(t *testing.T) {
	sh := newShell(t, nil)
	sh.env["WARREN_URL"] = "rabbitmq-stream://me:s3cret@127.0.0.1:0"
	all := append(commands(&cli.App{}), &cobra.Command{}, &cobra.Command{Use: "version"}, &cobra.Command{Use: "completion"})
	for ; len(all) > 0; all = append(all[1:], all[0].Commands()...) {
		cmd := all[0]
		path := strings.Fields(cmd.CommandPath())
		help := strings.Join(sh.ok("", append(path, "--help")...), "\n")
		if listed, pointed := strings.Contains(help, "--tls-ca"), strings.Contains(help, `Run "warren --help"`); listed == pointed || listed != (len(path) == 0) {
			t.Errorf("%s --help lists the connection flags, or does not point to them:\n%s", cmd.CommandPath(), help)
		}
		if !strings.Contains(help, "Examples:") || strings.Contains(help, "s3cret") {
			t.Errorf("%s --help:\n%s", cmd.CommandPath(), help)
		}
	}
	if got := sh.ok("", "version"); !strings.HasPrefix(got[0], "warren ") {
		t.Errorf("version: %q", got)
	}
	if got := sh.ok("", "completion", "bash"); !strings.Contains(got[0], "bash completion") {
		t.Errorf("completion: %q", got[0])
	}
}
