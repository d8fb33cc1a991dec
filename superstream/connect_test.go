package superstream_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const secret = "hunter2"

func edit(e *streamtest.Env, raw string, change func(*url.URL)) []string {
	u, err := url.Parse(raw)
	e.Must(err)
	change(u)
	return []string{u.String()}
}

// deadAddr is a port of the test's own that resets every connection.
func deadAddr(e *streamtest.Env) string {
	proxy, err := brokertest.NewProxy(e.Broker.Node(0).DirectAddr())
	e.Must(err)
	e.T.Cleanup(func() { _ = proxy.Close() })
	proxy.Refuse(true)
	return proxy.Addr()
}

func TestConnectNamesTheCause(t *testing.T) {
	e := streamtest.Shared(t)
	b, certs := e.Broker, e.Broker.Certificates()
	at := func(raw, other string) []string {
		target, err := url.Parse(other)
		e.Must(err)
		return edit(e, raw, func(u *url.URL) { u.Host = target.Host })
	}
	for name, c := range map[string]struct {
		cfg  superstream.Config
		kind error
		text string
	}{
		"password":     {superstream.Config{URLs: b.URLs(), Password: secret}, superstream.ErrAuth, "user name and password"},
		"vhost":        {superstream.Config{URLs: edit(e, b.URL(), func(u *url.URL) { u.Path, u.RawPath = "/nowhere", "" })}, superstream.ErrAccessRefused, `virtual host "nowhere"`},
		"AMQP port":    {superstream.Config{URLs: at(b.URL(), b.AMQPURL())}, nil, "speaks AMQP"},
		"HTTP port":    {superstream.Config{URLs: at(b.URL(), b.ManagementURL())}, nil, "speaks HTTP"},
		"TLS port":     {superstream.Config{URLs: at(b.URL(), b.TLSURL())}, nil, "TLS"},
		"plain port":   {superstream.Config{URLs: at(b.TLSURL(), b.URL()), Timeout: 2 * time.Second}, nil, "TLS stream port"},
		"CA":           {superstream.Config{URLs: []string{b.TLSURL()}, TLS: &tls.Config{RootCAs: x509.NewCertPool()}}, nil, "unknown authority"},
		"host name":    {superstream.Config{URLs: []string{b.TLSURL()}, TLS: &tls.Config{RootCAs: certs.RootCAs, ServerName: "other.invalid"}}, nil, "not other.invalid"},
		"no node":      {superstream.Config{URLs: at(b.URL(), "//"+deadAddr(e))}, superstream.ErrUnavailable, "127.0.0.1"},
		"token source": {superstream.Config{URLs: b.URLs(), Token: func(context.Context) (string, time.Time, error) { return "", time.Time{}, errors.New("issuer down") }}, nil, "issuer down"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := superstream.Connect(e.Within(20*time.Second), c.cfg)
			streamtest.Fails(t, err, c.kind, c.text)
			if strings.Contains(err.Error(), secret) || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTLSAndAClientCertificate(t *testing.T) {
	e := streamtest.Shared(t)
	certs := e.Broker.Certificates()
	e.Declare("s", 2)
	e.With(superstream.Config{URLs: []string{e.Broker.TLSURL()}, TLS: &tls.Config{RootCAs: certs.RootCAs}}).Fill("s", 0, 100)
	e.With(superstream.Config{
		URLs: edit(e, e.Broker.TLSURL(), func(u *url.URL) { u.User = url.UserPassword("nobody", "wrong") }), ExternalAuth: true,
		TLS: &tls.Config{RootCAs: certs.RootCAs, Certificates: []tls.Certificate{certs.Client}},
	}).Stored("s").Exactly(t, 0, 100)
}

func TestASeedThatIsDownOrSilentIsPassedOver(t *testing.T) {
	e := streamtest.Shared(t)
	silent := e.Proxied(superstream.Config{}).Proxy
	silent.Silence()
	dead := edit(e, e.Broker.URL(), func(u *url.URL) { u.Host = deadAddr(e) })
	e = e.With(superstream.Config{URLs: append(dead, silent.URL(e.Broker.URL()), e.Broker.URL()), Timeout: time.Hour})
	e.Declare("s", 1)
	e.Fill("s", 0, 10)
	e.Stored("s").Exactly(t, 0, 10)
}

func TestAnUnreachableAdvertisedHostIsNamed(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 1)
	dead := deadAddr(e)
	e = e.With(superstream.Config{MapAddress: func(string) string { return dead }, Timeout: time.Second})
	_, err := producer.New(e.Ctx, e.Cluster, producer.Config{Stream: "s"})
	streamtest.Fails(t, err, superstream.ErrUnavailable, e.Broker.Node(0).Addr(), "advertised_host")
	err = e.Consumer(consumer.Config{Stream: "s"}).Run(e.Ctx, new(streamtest.Log).Handle)
	streamtest.Fails(t, err, superstream.ErrUnavailable, e.Broker.Node(0).Addr(), "advertised_host")
}

func TestASlowOrStalledHandshake(t *testing.T) {
	e := streamtest.Shared(t)
	proxy := e.Proxied(superstream.Config{}).Proxy
	cfg := superstream.Config{URLs: []string{proxy.URL(e.Broker.URL())}, Heartbeat: time.Second}
	// Open takes longer than a heartbeat is due. The broker would drop an early one.
	proxy.SetDelay(700 * time.Millisecond)
	e.With(cfg).Cluster.Close()

	proxy.Hold(brokertest.ToClient)
	_, err := superstream.Connect(e.Within(100*time.Millisecond), cfg)
	streamtest.Fails(t, err, context.DeadlineExceeded, proxy.Addr())
	cfg.Timeout = 100 * time.Millisecond
	_, err = superstream.Connect(e.Ctx, cfg)
	streamtest.Fails(t, err, superstream.ErrUnavailable, "within 100ms")
}

// Each round closes the handle after a little more traffic, so that
// Close meets every stage from the first dial to the steady flow.
func TestNothingOutlivesClose(t *testing.T) {
	e := streamtest.On(t, brokertest.Shared(t))
	e.Declare("s", 3)
	e.Fill("s", 0, 100)
	before := goleak.IgnoreCurrent()
	for round := range 40 {
		var sockets tracker
		cluster, err := superstream.Connect(e.Ctx, superstream.Config{URLs: e.Broker.URLs(), Dial: sockets.dial})
		e.Must(err)
		user := &streamtest.Env{T: t, Ctx: e.Ctx, Cluster: cluster}
		r := user.Go(consumer.Config{Stream: "s", Group: "g"}, func(ctx context.Context, c *consumer.Consumer) error {
			return c.Run(ctx, new(streamtest.Log).Handle)
		})
		sending := make(chan error)
		go func() {
			p, err := producer.New(e.Ctx, cluster, producer.Config{Stream: "s", SubEntrySize: round % 2})
			for err == nil {
				err = p.SendWait(e.Ctx, streamtest.Numbered(0))
			}
			sending <- err
		}()
		reads := sockets.reads.Load()
		testutil.Eventually(t, "traffic", func() bool { return sockets.reads.Load() >= reads+int64(2*round) })
		cluster.Close()
		if sockets.open.Load() != 0 {
			t.Errorf("round %d: %d sockets outlived Close", round, sockets.open.Load())
		}
		streamtest.Fails(t, <-sending, superstream.ErrClosed)
		streamtest.Fails(t, r.Wait(), superstream.ErrClosed)
		cluster.Close()
	}
	e.Cluster.Close()
	goleak.VerifyNone(t, before)
}

func TestProducersAndConsumersFreeTheirConnections(t *testing.T) {
	e := streamtest.Shared(t)
	var sockets tracker
	e = e.With(superstream.Config{Dial: sockets.dial})
	e.Declare("s", 3)
	e.Fill("s", 0, 10)
	e.Read(consumer.Config{Stream: "s", Group: "g"})
	testutil.Eventually(t, "all but the control connection to close", func() bool { return sockets.open.Load() == 1 })
}

func TestBadSettingsNameTheFieldAndHideThePassword(t *testing.T) {
	const good = "rabbitmq-stream://user:" + secret + "@host"
	noDial := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("dialled") }
	for want, cfg := range map[string]superstream.Config{
		"AMQP URL":        {URLs: []string{"amqp://user:" + secret + "@host"}},
		"does not start":  {URLs: []string{"host:5552"}},
		"percent-encode":  {URLs: []string{"rabbitmq-stream://user:" + secret + "/x@host"}},
		"not of the form": {URLs: []string{"rabbitmq-stream://user:1#" + secret + "@host"}},
		"port outside":    {URLs: []string{good + ":99999"}},
		"another account": {URLs: []string{good, "rabbitmq-stream://other@host2"}},
		"not TLS ones":    {URLs: []string{good}, TLS: new(tls.Config)},
		"ExternalAuth":    {URLs: []string{good}, ExternalAuth: true},
		"Heartbeat":       {Password: secret, Heartbeat: time.Millisecond},
	} {
		cfg.Dial = noDial
		_, err := superstream.Connect(t.Context(), cfg)
		streamtest.Fails(t, err, superstream.ErrConfig, want)
		if strings.Contains(err.Error(), secret) {
			t.Errorf("%v shows the password", err)
		}
	}
	var shown testutil.Buffer
	cfg := superstream.Config{URLs: []string{good}, Password: secret}
	slog.New(slog.NewJSONHandler(&shown, nil)).Info(fmt.Sprintf("%v %+v %#v", cfg, &cfg, cfg), "config", cfg)
	if strings.Contains(shown.String(), secret) || !strings.Contains(shown.String(), "host:5552") {
		t.Errorf("the configuration is shown as %s", shown.String())
	}
}

func FuzzURL(f *testing.F) {
	f.Add("rabbitmq-stream://user:", "@host:5552/vhost")
	f.Add("rabbitmq-stream+tls://user:a/", "@[::1]")
	f.Fuzz(func(t *testing.T, before, after string) {
		_, err := superstream.Connect(t.Context(), superstream.Config{URLs: []string{before + secret + after}, Heartbeat: -1})
		streamtest.Fails(t, err, superstream.ErrConfig)
		if strings.Contains(err.Error(), secret) {
			t.Errorf("%v quotes the URL", err)
		}
	})
}
