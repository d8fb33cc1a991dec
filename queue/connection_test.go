package queue_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

func TestHostSettingsAndTuning(t *testing.T) {
	r := shared(t)
	u, _ := url.Parse(r.URL)
	port, _ := strconv.Atoi(u.Port())
	password, _ := u.User.Password()
	r.conn = queue.Connection{
		Host: u.Hostname(), Port: port, VHost: r.broker.VHost(), Username: u.User.Username(), Password: password,
		Heartbeat: 7 * time.Second, ChannelMax: 9, FrameMax: 8192, Name: "billing é",
	}
	r.Queue("q", nil)
	large := strings.Repeat("x", 100_000)
	r.Must(r.publisher(queue.PublisherConfig{RoutingKey: "q"}).Send(t.Context(), body(large)))
	testutil.Equal(t, r.Drain("q"), large)

	type connection struct {
		Name       string `json:"user_provided_name"`
		Timeout    int    `json:"timeout"`
		ChannelMax int    `json:"channel_max"`
		FrameMax   int    `json:"frame_max"`
	}
	testutil.Eventually(t, "the broker to list the settings", func() bool {
		var all []connection
		r.API("GET", "vhosts/{vhost}/connections", nil, &all)
		return slices.Contains(all, connection{"billing é", 7, 9, 8192})
	})
}

func TestRefusedLoginIsFinalAndHidesThePassword(t *testing.T) {
	r := shared(t)
	u, _ := url.Parse(r.URL)
	u.User = url.UserPassword("nobody", "s3cret")
	_, err := queue.Inspect(t.Context(), queue.Connection{URL: u.String()}, "q")
	testutil.Fails(t, err, superstream.ErrAuth, ": ACCESS_REFUSED - Login was refused", u.Host)
	if strings.Contains(err.Error(), "s3cret") || queue.Retryable(err) {
		t.Errorf("%v shows the password or is retryable", err)
	}
}

func TestTLS(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	certs, secure := r.broker.Certificates(), r.broker.AMQPTLSURL()
	anonymous, _ := url.Parse(secure)
	anonymous.User = nil
	files := url.Values{"cacertfile": {certs.CAFile}, "certfile": {certs.CertFile}, "keyfile": {certs.KeyFile}, "auth_mechanism": {"external"}}
	for _, c := range []struct {
		conn queue.Connection
		want string
	}{
		{queue.Connection{URL: secure, TLS: &tls.Config{RootCAs: certs.RootCAs}}, ""},
		{queue.Connection{URL: anonymous.String(), ExternalAuth: true, TLS: &tls.Config{RootCAs: certs.RootCAs, Certificates: []tls.Certificate{certs.Client}}}, ""},
		{queue.Connection{URL: anonymous.String() + "?" + files.Encode()}, ""},
		{queue.Connection{URL: secure}, "unknown authority"},
		{queue.Connection{URL: secure, TLS: &tls.Config{RootCAs: certs.RootCAs, ServerName: "other.test"}}, "not other.test"},
		{queue.Connection{URL: secure, ExternalAuth: true, TLS: &tls.Config{RootCAs: certs.RootCAs}}, "EXTERNAL"},
	} {
		if _, err := queue.Inspect(t.Context(), c.conn, "q"); c.want == "" {
			r.Must(err)
		} else {
			testutil.Fails(t, err, nil, c.want)
		}
	}
}

func TestStalledHandshakeObeysTimeoutAndContext(t *testing.T) {
	r := shared(t)
	r.proxied().Hold(brokertest.ToClient)
	_, err := queue.Inspect(within(t, 50*time.Millisecond), r.conn, "q")
	testutil.Fails(t, err, context.DeadlineExceeded)
	r.conn.Timeout = 50 * time.Millisecond
	_, err = queue.Inspect(t.Context(), r.conn, "q")
	testutil.Fails(t, err, queue.ErrDisconnected, "no answer in 50ms")
}

func TestFailoverAndHooks(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	first := r.proxied()
	r.conn.FailoverURLs = []string{r.URL}
	var events testutil.List[string]
	r.conn.Hooks = queue.ConnectionHooks{
		Connected: func(url string, again bool) {
			events.Add("connected " + strconv.FormatBool(again) + " " + strconv.FormatBool(strings.Contains(url, first.Addr())))
		},
		Disconnected: func(string, error) { events.Add("disconnected") },
	}
	j := r.started(queue.Source{Queue: "q"})
	first.Refuse(true)
	first.Cut()
	testutil.Equal(t, events.Wait(t, 3), "connected false true", "disconnected", "connected true false")
	r.Put("q", "a")
	j.expect("a")
}

func TestSilentLinkIsFoundByHeartbeat(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	p := r.proxied()
	r.conn.Heartbeat = time.Second
	j := r.started(queue.Source{Queue: "q"})
	p.Silence()
	p.Restore()
	r.Put("q", "a")
	j.expect("a")
}

func TestRecoveryInterval(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	p := r.proxied()
	var attempts testutil.List[time.Time]
	r.conn.RecoveryInterval = 200 * time.Millisecond
	r.conn.Hooks.Retrying = func(error) { attempts.Add(time.Now()) }
	r.started(queue.Source{Queue: "q"})
	p.Refuse(true)
	p.Cut()
	if at := attempts.Wait(t, 3); at[2].Sub(at[0]) < 2*r.conn.RecoveryInterval {
		t.Errorf("three attempts within %v", at[2].Sub(at[0]))
	}
}

func TestNoRecovery(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	p := r.proxied()
	r.conn.NoRecovery = true
	j, pub := r.read(from(queue.Source{Queue: "q"}), nil), r.publisher(queue.PublisherConfig{RoutingKey: "q"})
	r.Put("q", "a")
	j.expect("a")
	p.Cut()
	testutil.Fails(t, j.Wait(), queue.ErrDisconnected, `queue "q"`)
	testutil.Fails(t, pub.Send(t.Context(), body("x")), queue.ErrDisconnected)
	if p.Accepted() != 2 {
		t.Errorf("%d connections were made", p.Accepted())
	}
}

func TestTopologyIsRedeclaredUnlessTurnedOff(t *testing.T) {
	r := shared(t)
	p := r.proxied()
	r.conn.NoRedeclare = true
	once := r.started(queue.Source{Queue: "once", Declare: queue.Topology{Mode: queue.DeclareAll}})
	r.conn.NoRedeclare = false
	pub := r.publisher(queue.PublisherConfig{
		RoutingKey: "again", Declare: queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{{Name: "again"}}},
	})
	p.Refuse(true)
	p.Cut()
	r.Delete("once")
	r.Delete("again")
	p.Refuse(false)
	testutil.Fails(t, once.Wait(), queue.ErrNotFound, `"once"`)
	r.Must(pub.Send(t.Context(), body("a")))
	testutil.Equal(t, r.Drain("again"), "a")
}

func TestTooFewChannels(t *testing.T) {
	r := shared(t)
	r.conn.ChannelMax = 1
	declare := queue.Topology{Mode: queue.DeclareAll}
	testutil.Fails(t, r.read(from(queue.Source{Queue: "a", Declare: declare}, queue.Source{Queue: "b", Declare: declare}), nil).Wait(), nil, "ChannelMax")
}

func TestDefaultNameAndLog(t *testing.T) {
	r := shared(t)
	r.Queue("q", nil)
	r.Put("q", "a", "a")
	var log testutil.Buffer
	var duplicates testutil.List[*queue.Delivery]
	r.conn.Logger = slog.New(slog.NewTextHandler(&log, nil))
	cfg := from(queue.Source{Queue: "q"})
	cfg.Deduplicate, cfg.Hooks.Duplicate = queue.ByMessageID, duplicates.Add
	r.read(cfg, nil)
	duplicates.Wait(t, 1)
	testutil.Eventually(t, "the broker to list the connection", func() bool {
		var all []struct {
			Properties struct {
				Product, Version string
				Name             string `json:"connection_name"`
			} `json:"client_properties"`
		}
		r.API("GET", "vhosts/{vhost}/connections", nil, &all)
		for _, c := range all {
			if p := c.Properties; p.Product == "Warren" && p.Version != "" && p.Name == filepath.Base(os.Args[0])+" (reader)" {
				return true
			}
		}
		return false
	})
	if said := log.String(); !strings.Contains(said, "msg=connected") || strings.Contains(said, "@") {
		t.Errorf("the log lacks the connection, or holds credentials: %s", said)
	}
}
