package brokertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
	"github.com/warren/warren/brokertest/internal/manage"
	"github.com/warren/warren/brokertest/internal/waitlist"
)

// Shared returns the shared single node, in a new virtual host that is removed
// when the test ends. Its node cannot be stopped or alarmed. It skips the test
// under -short, and fails it if there is no way to run RabbitMQ.
//
// With WARREN_TEST_URL set, that broker is used. Without
// WARREN_TEST_MANAGEMENT_URL, tests then share the URL's virtual host.
func Shared(tb testing.TB) *Broker {
	tb.Helper()
	ctx, done := reserve(tb, true)
	defer done()
	b := &Broker{}
	closeWith(tb, b)
	var err error
	if os.Getenv("WARREN_TEST_URL") != "" {
		err = b.fromEnvironment(ctx)
	} else {
		err = b.share(ctx)
	}
	if err != nil {
		tb.Fatalf("brokertest: %v", err)
	}
	return b
}

func (b *Broker) share(ctx context.Context) error {
	spec, err := Config{}.spec()
	if err != nil {
		return err
	}
	spec.Shared = true
	ticket, err := processTicket.acquire(spec)
	if err != nil {
		return err
	}
	b.onClose(processTicket.release)
	if err := ticket.Wait(ctx); err != nil {
		return err
	}
	processTicket.admitted()
	set, up := spec.Home.Running(spec.Kind())
	if !up {
		var client *keeper.Client
		if client, set, err = keeper.Launch(ctx, spec); err != nil {
			return err
		}
		client.Detach()
	}
	if err := b.adopt(set); err != nil {
		return err
	}
	return b.isolate(ctx, keeper.User, keeper.CertUser)
}

// isolate moves the broker into a new virtual host, open to the given users.
func (b *Broker) isolate(ctx context.Context, users ...string) error {
	api, vhost := b.nodes[0].api, "test-"+strings.ToLower(rand.Text()[:12])
	if err := api.Put(ctx, manage.Fields{}, "vhosts", vhost); err != nil {
		return fmt.Errorf("create a virtual host: %w", err)
	}
	b.vhost = vhost
	b.deleteOnClose(api, "vhosts", vhost)
	for _, user := range users {
		if err := api.Permit(ctx, vhost, user, ".*", ".*", ".*"); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) fromEnvironment(ctx context.Context) error {
	parse := func(name, text, example string, ports map[string]string) (url.URL, error) {
		if text == "" {
			return url.URL{}, nil
		}
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || u.Host == "" || ports[u.Scheme] == "" {
			return url.URL{}, errors.New(name + " must be a URL such as " + example)
		}
		if u.Port() == "" {
			u.Host = net.JoinHostPort(u.Hostname(), ports[u.Scheme])
		}
		if u.User == nil {
			u.User = url.UserPassword(keeper.User, keeper.User)
		}
		return *u, nil
	}
	amqp, err := parse("WARREN_TEST_AMQP_URL", os.Getenv("WARREN_TEST_AMQP_URL"),
		"amqp://guest:guest@localhost:5672", map[string]string{"amqp": "5672", "amqps": "5671"})
	if err != nil {
		return err
	}
	management, err := parse("WARREN_TEST_MANAGEMENT_URL", os.Getenv("WARREN_TEST_MANAGEMENT_URL"),
		"http://guest:guest@localhost:15672", map[string]string{"http": "80", "https": "443"})
	if err != nil {
		return err
	}
	api := manage.API(management.String())
	users := []string{}
	for text := range strings.SplitSeq(os.Getenv("WARREN_TEST_URL"), ",") {
		stream, err := parse("WARREN_TEST_URL", text+" ", "rabbitmq-stream://guest:guest@localhost:5552",
			map[string]string{"rabbitmq-stream": "5552", "rabbitmq-stream+tls": "5551"})
		if err != nil {
			return err
		}
		b.nodes = append(b.nodes, &Node{broker: b, index: len(b.nodes), stream: stream, direct: stream.Host, amqp: amqp, api: api})
		users = append(users, stream.User.Username())
	}
	b.vhost = cmp.Or(strings.TrimPrefix(b.nodes[0].stream.Path, "/"), "/")
	if api == "" {
		return nil
	}
	if b.version, err = api.Version(ctx); err != nil {
		return fmt.Errorf("WARREN_TEST_MANAGEMENT_URL: %w", err)
	}
	if amqp.User != nil {
		users = append(users, amqp.User.Username())
	}
	return b.isolate(ctx, users...)
}

const (
	// A process keeps its ticket for ticketGrace after a test, so that a run of
	// tests on the shared node is not interleaved with private brokers. It goes
	// to the back of the queue between tests once it has had ticketLasts.
	ticketGrace = 300 * time.Millisecond
	ticketLasts = 90 * time.Second
)

// sharedTicket is this process's one ticket for the shared node.
type sharedTicket struct {
	mu     sync.Mutex
	ticket *waitlist.Ticket
	kind   string
	since  time.Time // its turn began; zero while it waits
	users  int
	taken  int // counts acquisitions, so that a stale timer does nothing
}

var processTicket sharedTicket

func (l *sharedTicket) acquire(spec keeper.Spec) (_ *waitlist.Ticket, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == 0 && (l.kind != spec.Kind() || !l.since.IsZero() && time.Since(l.since) > ticketLasts) {
		l.drop()
	}
	if l.ticket == nil {
		if l.ticket, err = spec.Home.Queue().Join(spec.Kind()); err != nil {
			return nil, err
		}
		l.kind, l.since = spec.Kind(), time.Time{}
	}
	l.users++
	l.taken++
	return l.ticket, nil
}

// admitted starts the term. If the wait counted, a process that had waited long
// would get one test for each turn.
func (l *sharedTicket) admitted() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.since.IsZero() {
		l.since = time.Now()
	}
}

func (l *sharedTicket) release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users--
	taken := l.taken
	time.AfterFunc(ticketGrace, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users == 0 && l.taken == taken {
			l.drop()
		}
	})
	return nil
}

func (l *sharedTicket) drop() {
	if l.ticket != nil {
		l.ticket.Leave()
		l.ticket = nil
	}
}
