package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func tempFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestURLsAndPasswords(t *testing.T) {
	file := tempFile(t, "\ufeffp@ss/w rd\r\n  \r\n")
	for _, c := range []struct {
		flags settings
		env   map[string]string
		want  []string
	}{
		{want: []string{defaultStreamURL}},
		{env: map[string]string{"WARREN_URL": "rabbitmq-stream://a:x,y@h1 , rabbitmq-stream+tls://h2,"}, want: []string{"rabbitmq-stream://a:x,y@h1", "rabbitmq-stream+tls://h2"}},
		{flags: settings{URLFlag: "rabbitmq-stream://h/%2F"}, env: map[string]string{"WARREN_URL": "x", "WARREN_PASSWORD": "p"}, want: []string{"rabbitmq-stream://guest:p@h/%2F"}},
		{flags: settings{URLFlag: "rabbitmq-stream://me:old@h", passwordFile: file}, env: map[string]string{"WARREN_PASSWORD": "p"}, want: []string{"rabbitmq-stream://me:p%40ss%2Fw%20rd@h"}},
		{flags: settings{URLFlag: "amqp://me:s3cret@h"}},
		{flags: settings{URLFlag: "rabbitmq-stream://me:s3cret%@h"}},
		{flags: settings{URLFlag: "rabbitmq-stream://me:s3cret@h1,h2"}},
		{flags: settings{passwordFile: tempFile(t, "s3cret\nmore\n")}},
	} {
		got, err := (&App{settings: c.flags, Getenv: func(name string) string { return c.env[name] }}).streamURLs()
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
		if _, err := io.WriteString(Output{&got, terminal}, text); err != nil || got.String() != want {
			t.Errorf("terminal %v: got %q, %v", terminal, got.String(), err)
		}
	}
}

func TestLogsGoAboveTheProgressLine(t *testing.T) {
	var got strings.Builder
	c := newConsole(&got)
	c.setStatus(Commas(-1234567) + " " + Commas(-123))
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
	in, err := (&App{Stdin: r}).OpenInput(ctx, nil)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_, _ = io.WriteString(w, "whole\n")
		_, _ = io.WriteString(w, "hal")
		cancel()
	}()
	if line, err := in.lines.Next(); string(line) != "whole" {
		t.Errorf("got %q, %v", line, err)
	}
	if line, err := in.lines.Next(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestSizesAndDurations(t *testing.T) {
	for text, want := range map[string]ByteSize{"500": 500, "10GB": 10e9, "1.5 GiB": 3 << 29, "2k": 2000, "0": 0, "1e3": 0, "9999999TB": 0} {
		var got ByteSize
		if err := got.Set(text); got != want || (err == nil) != (want > 0) {
			t.Errorf("%q: %d, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{"90s": "1m30s", "7d": "168h0m0s", "1d12h": "36h0m0s", "0s": "0", "-1h": "0", "1d-1h": "0", "5": "0"} {
		var got Span
		if err := got.Set(text); got.String() != want || (err == nil) != (want != "0") {
			t.Errorf("%q: %v, %v", text, &got, err)
		}
	}
}

func TestQueueTokenFile(t *testing.T) {
	expiry := time.Unix(2_000_000_000, 0)
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"exp": expiry.Unix()}).SignedString([]byte("key"))
	if err != nil {
		t.Fatal(err)
	}
	if token, at, err := tokenFrom(tempFile(t, signed+"\r\n"))(t.Context()); err != nil || token != signed || !at.Equal(expiry) {
		t.Errorf("got %q until %v: %v", token, at, err)
	}
	if _, _, err := tokenFrom(tempFile(t, "s3cret"))(t.Context()); err == nil {
		t.Error("text that is no token was accepted")
	}
}
