package shovel_test

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/shovel"
)

// api is a manager's listener on loopback.
type api struct {
	manager
	url string
}

func listen(t *testing.T, user, password string) api {
	m := newManager(t, shovel.ManagerConfig{})
	l, err := m.Listen(t.Context(), shovel.ListenConfig{Addr: "127.0.0.1:0", Username: user, Password: password})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close(context.WithoutCancel(t.Context())) })
	return api{m, "http://" + l.Addr().String()}
}

// expect makes a request, with headers as names and values in turn. No reply may
// hold a password.
func (a api) expect(status int, mention, request, body string, headers ...string) {
	a.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, a.url+path, strings.NewReader(body))
	is(a.t, "the error", err, nil)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host, req.Close = req.Header.Get("Host"), true
	resp, err := http.DefaultClient.Do(req)
	is(a.t, "the error", err, nil)
	defer resp.Body.Close()
	reply, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != status || !strings.Contains(string(reply), mention) || strings.Contains(string(reply), "s3cret") {
		a.t.Errorf("%s %q: %s %s; want %d and %q", request, headers, resp.Status, reply, status, mention)
	}
}

func value(def keys) string { return string(keys{"value": def}.json()) }

func TestRoutes(t *testing.T) {
	const path = "/api/parameters/shovel/%2F/a%2Fb%20%C3%A9"
	a, def := listen(t, "", ""), unreachable(t)
	a.expect(200, "[]", "GET /api/shovels", "")
	a.expect(404, "was not found", "GET "+path, "")
	a.expect(201, "", "PUT "+path, value(def))
	a.expect(204, "", "PUT "+path, value(def.with(keys{"dest-queue": "${HOME}"})))
	a.expect(200, `"dest-queue":"${HOME}"`, "GET "+path, "")
	a.expect(200, `"name":"a/b é","vhost":"/","type":"dynamic","state":"starting"`, "GET /api/shovels/%2F", "")
	a.expect(200, "[]", "GET /api/shovels/other", "")
	a.expect(400, "src-address", "PUT "+path, value(def.with(keys{"src-address": "x"})))
	a.expect(400, "own source", "PUT "+path, value(def.with(keys{"dest-queue": "a"})))
	a.expect(400, "value", "PUT "+path, string(def.json()))
	a.expect(400, "levels deep", "PUT "+path, strings.Repeat("[", 100)+strings.Repeat("]", 100))
	a.expect(400, "printable", "PUT /api/parameters/shovel/%2F/a%1B", value(def))
	a.expect(413, "", "PUT "+path, value(def)+strings.Repeat(" ", 1<<20))
	a.expect(405, "", "POST "+path, value(def))
	a.expect(404, "routes", "GET /", "")
	a.expect(204, "", "DELETE "+path, "")
	a.expect(404, "", "DELETE "+path, "")

	is(t, "the error", a.SetStatic(t.Context(), map[string]shovel.Definition{"fixed": def.parse(t)}), nil)
	a.expect(409, "static", "DELETE /api/parameters/shovel/%2F/fixed", "")
}

func TestListenerWithoutCredentials(t *testing.T) {
	const put = "PUT /api/parameters/shovel/%2F/a"
	a, body := listen(t, "", ""), value(unreachable(t))
	a.expect(403, "other sites", put, body, "Origin", "https://site.invalid")
	a.expect(403, "other sites", put, body, "Origin", "null")
	a.expect(403, "other sites", "GET /api/shovels", "", "Sec-Fetch-Site", "cross-site")
	a.expect(403, "Host", put, body, "Host", "site.invalid", "Origin", "http://site.invalid")
	a.expect(403, "Host", "GET /api/shovels", "", "Host", "localhost.site.invalid:80")
	a.shows()
	a.expect(200, "", "GET /api/shovels", "", "Host", "localhost:1")
	a.expect(201, "", put, body, "Origin", a.url, "Sec-Fetch-Site", "same-origin")
}

func TestListenerWithCredentials(t *testing.T) {
	a := listen(t, "admin", "s3cret")
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	a.expect(401, "", "GET /api/shovels", "")
	a.expect(401, "", "GET /api/shovels", "", "Authorization", basic("admin:wrong"))
	a.expect(401, "", "GET /api/shovels", "", "Authorization", basic("other:s3cret"))
	a.expect(403, "", "GET /api/shovels", "", "Authorization", basic("admin:s3cret"), "Origin", "https://site.invalid")
	a.expect(200, "", "GET /api/shovels", "", "Authorization", basic("admin:s3cret"), "Host", "shovels.invalid")
}

func TestOnlyLoopbackGoesWithoutCredentials(t *testing.T) {
	for addr, allowed := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "LOCALHOST:1": true, ":1": false, "0.0.0.0:1": false, "[::]:1": false, "host.invalid:1": false, "1": false,
	} {
		if err := (shovel.ListenConfig{Addr: addr}).Validate(); (err == nil) != allowed {
			t.Errorf("%s: %v", addr, err)
		}
	}
	is(t, "the error", shovel.ListenConfig{Addr: ":1", Username: "u", Password: "p"}.Validate(), nil)
	_, err := newManager(t, shovel.ManagerConfig{}).Listen(t.Context(), shovel.ListenConfig{Addr: "127.0.0.1:0", Username: "u"})
	testutil.Fails(t, err, shovel.ErrConfig, "password")
}
