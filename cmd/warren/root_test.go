package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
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
	walk((&app{}).root(), func(cmd *cobra.Command) {
		path := strings.Fields(cmd.CommandPath())[1:]
		if len(path) > 1 && path[0] == "completion" {
			return // cobra's own text shows their use
		}
		help := strings.Join(sh.ok("", append(path, "--help")...), "\n")
		if !strings.Contains(help, "Examples:") || strings.Contains(help, "s3cret") {
			t.Errorf("%s --help:\n%s", cmd.CommandPath(), help)
		}
	})
	if got := sh.ok("", "version"); !strings.HasPrefix(got[0], "warren ") {
		t.Errorf("version: %q", got)
	}
	if got := sh.ok("", "completion", "bash"); !strings.Contains(got[0], "bash completion") {
		t.Errorf("completion: %q", got[0])
	}
}

func TestURLsAndPasswords(t *testing.T) {
	sh := newShell(t, nil)
	file := sh.file("password", "\ufeffp@ss/w rd\r\n  \r\n")
	for _, c := range []struct {
		flags settings
		env   map[string]string
		want  []string
	}{
		{want: []string{defaultStreamURL}},
		{env: map[string]string{"WARREN_URL": "rabbitmq-stream://a:x,y@h1 , rabbitmq-stream+tls://h2,"}, want: []string{"rabbitmq-stream://a:x,y@h1", "rabbitmq-stream+tls://h2"}},
		{flags: settings{urlFlag: "rabbitmq-stream://h/%2F"}, env: map[string]string{"WARREN_URL": "x", "WARREN_PASSWORD": "p"}, want: []string{"rabbitmq-stream://guest:p@h/%2F"}},
		{flags: settings{urlFlag: "rabbitmq-stream://me:old@h", passwordFile: file}, env: map[string]string{"WARREN_PASSWORD": "p"}, want: []string{"rabbitmq-stream://me:p%40ss%2Fw%20rd@h"}},
		{flags: settings{urlFlag: "amqp://me:s3cret@h"}},
		{flags: settings{urlFlag: "rabbitmq-stream://me:s3cret%@h"}},
		{flags: settings{urlFlag: "rabbitmq-stream://me:s3cret@h1,h2"}},
		{flags: settings{passwordFile: sh.file("two", "s3cret\nmore\n")}},
	} {
		got, err := (&app{settings: c.flags, getenv: func(name string) string { return c.env[name] }}).streamURLs()
		_, usage := errors.AsType[usageError](err)
		if !slices.Equal(got, c.want) || usage != (c.want == nil) || (usage && strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%+v %v: got %q, %v; want %q", c.flags, c.env, got, err, c.want)
		}
	}
}

func TestTerminalOutputIsEscaped(t *testing.T) {
	const text = "é\t\x1b[31m\r\u009b\u202e\xff\n"
	for terminal, want := range map[bool]string{false: text, true: "é\t" + `\u001b[31m\u000d\u009b\u202e\xff` + "\n"} {
		var got strings.Builder
		if _, err := io.WriteString(output{&got, terminal}, text); err != nil || got.String() != want {
			t.Errorf("terminal %v: got %q, %v", terminal, got.String(), err)
		}
	}
}

func TestLogsGoAboveTheProgressLine(t *testing.T) {
	var got strings.Builder
	c := newConsole(&got)
	c.setStatus(commas(-1234567) + " " + commas(-123))
	_, _ = io.WriteString(c, "log\n")
	c.setStatus("")
	if want := eraseLine + "-1,234,567 -123" + eraseLine + "log\n-1,234,567 -123" + eraseLine; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}

func TestBlockedInputIsInterrupted(t *testing.T) {
	r, w := io.Pipe()
	defer w.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	in, err := (&app{stdin: r}).openInput(ctx, nil)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_, _ = io.WriteString(w, "whole\n")
		_, _ = io.WriteString(w, "hal")
		cancel()
	}()
	if line, err := in.Next(); string(line) != "whole" {
		t.Errorf("got %q, %v", line, err)
	}
	if line, err := in.Next(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %q, %v", line, err)
	}
}
