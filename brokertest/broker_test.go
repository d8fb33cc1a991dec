package brokertest_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// declare declares a durable queue, or with passive checks that it exists.
func declare(url, queue string, passive bool) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if passive {
		_, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	} else {
		_, err = ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "stream"})
	}
	return err
}

func listening(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func TestSharedIsolatesTests(t *testing.T) {
	a, b := brokertest.Shared(t), brokertest.Shared(t)
	if a.Node(0).Addr() != b.Node(0).Addr() {
		t.Errorf("two nodes: %s and %s", a.Node(0).Addr(), b.Node(0).Addr())
	}
	if want := os.Getenv("WARREN_TEST_VERSION"); a.Version() == "" || (want != "" && a.Version() != want) {
		t.Errorf("version %q, asked for %q", a.Version(), want)
	}
	must(t, declare(a.AMQPURL(), "q", false))
	if declare(b.AMQPURL(), "q", true) == nil {
		t.Error("one test sees another's queue")
	}
	must(t, a.Close())
	if err := declare(a.AMQPURL(), "q", false); err == nil || !strings.Contains(err.Error(), "NOT_ALLOWED") {
		t.Errorf("after Close: %v, want no such vhost", err)
	}
	if err := b.Node(0).Kill(t.Context()); err == nil || !strings.Contains(err.Error(), "private") {
		t.Errorf("killing the shared node: %v", err)
	}
}

func TestAddUser(t *testing.T) {
	u, err := brokertest.Shared(t).AddUser(t.Context(), brokertest.Permissions{Configure: "^mine$"})
	must(t, err)
	must(t, declare(u.AMQPURL, "mine", false))
	if err := declare(u.AMQPURL, "theirs", false); err == nil || !strings.Contains(err.Error(), "ACCESS_REFUSED") {
		t.Errorf("outside the pattern: %v", err)
	}
}

func TestTLS(t *testing.T) {
	b := brokertest.Shared(t)
	certs := b.Certificates()
	if certs == nil {
		t.Skip("the broker comes from the environment")
	}
	conn, err := amqp.DialTLS_ExternalAuth(b.AMQPTLSURL(), &tls.Config{RootCAs: certs.RootCAs, Certificates: []tls.Certificate{certs.Client}})
	must(t, err)
	must(t, conn.Close())

	_, rest, _ := strings.Cut(b.TLSURL(), "@")
	addr, _, _ := strings.Cut(rest, "/")
	stream, err := tls.Dial("tcp", addr, &tls.Config{RootCAs: certs.RootCAs})
	must(t, err)
	must(t, stream.Close())
	if b.NodeAt(addr) != b.Node(0) {
		t.Errorf("no node at %s", addr)
	}
}

func TestBrokerFromEnvironment(t *testing.T) {
	host := brokertest.Shared(t)
	t.Setenv("WARREN_TEST_URL", host.URL())
	t.Setenv("WARREN_TEST_AMQP_URL", host.AMQPURL())
	t.Setenv("WARREN_TEST_MANAGEMENT_URL", "")
	if b := brokertest.Shared(t); b.URL() != host.URL() || b.AMQPURL() != host.AMQPURL() {
		t.Errorf("without management: %s and %s", b.URL(), b.AMQPURL())
	}
	t.Setenv("WARREN_TEST_MANAGEMENT_URL", host.ManagementURL())
	b := brokertest.Shared(t)
	if b.VHost() == host.VHost() || b.Version() != host.Version() {
		t.Errorf("with management: vhost %s, version %q", b.VHost(), b.Version())
	}
	must(t, declare(b.AMQPURL(), "q", false))
}

// fatalRecorder is a test whose failure is expected.
type fatalRecorder struct {
	testing.TB
	message string
}

func (r *fatalRecorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }
func (r *fatalRecorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	panic(r)
}

func fatalOf(t *testing.T, f func(testing.TB)) (message string) {
	t.Helper()
	r := &fatalRecorder{TB: t}
	defer func() {
		if p := recover(); p != nil && p != r {
			panic(p)
		}
		message = r.message
	}()
	f(r)
	return ""
}

func TestDeadlocksAreReported(t *testing.T) {
	private := func(tb testing.TB) { tb.Helper(); brokertest.New(tb, brokertest.Config{}) }
	t.Run("parent", func(t *testing.T) {
		brokertest.Shared(t)
		t.Run("child", func(t *testing.T) {
			if got := fatalOf(t, private); !strings.Contains(got, "parent already holds a broker") {
				t.Errorf("got %q", got)
			}
		})
	})
	t.Run("parked", func(t *testing.T) {
		brokertest.Shared(t)
		t.Parallel()
	})
	t.Run("behind it", func(t *testing.T) {
		if testing.Short() {
			t.Skip("needs a broker")
		}
		if os.Getenv("WARREN_TEST_URL") != "" {
			t.Skip("a broker from the environment blocks no one")
		}
		if got := fatalOf(t, private); !strings.Contains(got, "call t.Parallel first") {
			t.Errorf("got %q", got)
		}
	})
}

// A version that is asked for has a shared node of its own, so these race to start it even
// if another package has kept the usual one up.
func TestSharedStartsOnceForManyCallers(t *testing.T) {
	t.Setenv("WARREN_TEST_VERSION", versionInUse(t))
	var addrs [4]string
	var callers sync.WaitGroup
	for i := range addrs {
		callers.Go(func() {
			t.Run("caller", func(t *testing.T) { addrs[i] = brokertest.Shared(t).Node(0).Addr() })
		})
	}
	callers.Wait()
	if len(slices.Compact(addrs[:])) != 1 {
		t.Errorf("the callers got %q", addrs)
	}
}

func versionInUse(t *testing.T) (version string) {
	t.Run("version", func(t *testing.T) { version = brokertest.Shared(t).Version() })
	return version
}

func TestBadConfig(t *testing.T) {
	for want, cfg := range map[string]brokertest.Config{
		"Config.Nodes":   {Nodes: 8},
		"Config.Plugins": {Plugins: []string{"a]. b"}},
		"Config.Conf[0]": {Conf: []string{"a = 1\nb = 2"}},
	} {
		if _, err := brokertest.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestNoBackEndSaysHowToGetOne(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	_, err := brokertest.Start(t.Context(), brokertest.Config{})
	for _, want := range []string{"WARREN_TEST_URL", "rabbitmq-server 3.13", "Docker", "micromamba"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func TestCluster(t *testing.T) {
	ctx := t.Context()
	b := brokertest.New(t, brokertest.Config{Nodes: testutil.Scale(2, 3), Proxied: true, Conf: []string{"stream.heartbeat = 7"}})
	first, last := b.Node(0), b.Node(len(b.Nodes())-1)
	must(t, declare(first.AMQPURL(), "q", false))
	must(t, declare(last.AMQPURL(), "q", true))

	if b.NodeAt(last.Proxy().Addr()) != last || !strings.Contains(last.URL(), last.Proxy().Addr()) {
		t.Errorf("%s does not go through its proxy", last.URL())
	}
	out, err := last.Ctl(ctx, "rabbitmqctl", "eval", "{rabbit_stream:port(), application:get_env(rabbitmq_stream, heartbeat)}.")
	must(t, err)
	_, port, _ := net.SplitHostPort(last.Addr())
	if want := "{" + port + ",{ok,7}}"; !strings.Contains(out, want) {
		t.Errorf("advertised port and heartbeat are %q, want %s", out, want)
	}

	conn, err := amqp.Dial(first.AMQPURL())
	must(t, err)
	defer conn.Close()
	blocked := conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	ch, err := conn.Channel()
	must(t, err)
	for reason, set := range map[string]func(context.Context, bool) error{"disk": first.SetDiskAlarm, "memory": first.SetMemoryAlarm} {
		must(t, set(ctx, true))
		must(t, ch.PublishWithContext(ctx, "", "nowhere", false, false, amqp.Publishing{Body: []byte("x")}))
		if got := <-blocked; !got.Active || !strings.Contains(got.Reason, reason) {
			t.Errorf("%s alarm: %+v", reason, got)
		}
		must(t, set(ctx, false))
		if got := <-blocked; got.Active {
			t.Errorf("%s alarm cleared: %+v", reason, got)
		}
	}

	must(t, last.Pause(ctx))
	if _, err := amqp.DialConfig(last.AMQPURL(), amqp.Config{Dial: amqp.DefaultDial(200 * time.Millisecond)}); err == nil {
		t.Error("a paused node answered")
	}
	must(t, last.Resume(ctx))
	must(t, declare(last.AMQPURL(), "q", true))

	must(t, last.Kill(ctx))
	if listening(last.DirectAddr()) {
		t.Error("a killed node listens")
	}
	must(t, last.Start(ctx))
	must(t, declare(last.AMQPURL(), "q", true))
	must(t, last.Stop(ctx))
	if listening(last.DirectAddr()) {
		t.Error("a stopped node listens")
	}
}

var owner = testutil.NewRole("owner", func([]string) error {
	b, err := brokertest.Start(context.Background(), brokertest.Config{Nodes: 2, Standalone: true})
	if err != nil {
		return err
	}
	fmt.Printf("%s\n%s\n%s\n", b.Node(0).AMQPURL(), b.Node(1).AMQPURL(), filepath.Dir(b.Certificates().CAFile))
	time.Sleep(time.Hour)
	return b.Close()
})

func TestStandaloneNodesEndWithTheirKilledOwner(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a broker")
	}
	child := testutil.StartChild(t, owner)
	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()
	for len(child.Lines()) < 3 { // not Eventually: the child waits its turn
		select {
		case err := <-exited:
			t.Fatalf("the child exited: %v", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
	lines := child.Lines()
	must(t, declare(lines[0], "q", false))
	if err := declare(lines[1], "q", true); err == nil || !strings.Contains(err.Error(), "NOT_FOUND") {
		t.Errorf("the second node should lack the first one's queue: %v", err)
	}

	child.Kill()
	testutil.Eventually(t, "the data to be removed", func() bool {
		_, err := os.Stat(lines[2])
		return errors.Is(err, os.ErrNotExist)
	})
	for _, url := range lines[:2] {
		if _, refused := errors.AsType[*net.OpError](declare(url, "q", false)); !refused {
			t.Errorf("%s is still up", url)
		}
	}
}
