package brokertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
)

const maxNodes = 7

// Config describes a private broker. The zero value is one node.
type Config struct {
	// Nodes is the number of nodes, at most 7. They form a cluster, in which a
	// paused node is noticed after about 6 seconds, unless Conf sets net_ticktime.
	Nodes int
	// GroupTimeout is how long a group waits for the members of a lost node, from
	// RabbitMQ 4.1.2. Default: the broker's own, 60 seconds.
	GroupTimeout time.Duration
	// Standalone makes the nodes separate brokers.
	Standalone bool
	// Plugins are enabled beside rabbitmq_stream, rabbitmq_management,
	// rabbitmq_stream_management, rabbitmq_shovel, rabbitmq_shovel_management
	// and rabbitmq_auth_mechanism_ssl.
	Plugins []string
	// Conf holds rabbitmq.conf lines, such as "stream.heartbeat = 2". A line
	// replaces the package's own setting with the same key.
	Conf []string
	// Proxied puts a Proxy in front of each node's plain stream port. URLs and
	// the address that the node advertises name the proxy, so it carries every
	// client's connections.
	Proxied bool
}

var (
	pluginName  = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)
	versionName = regexp.MustCompile(`^(\d+\.\d+\.\d+)?$`)
)

func (c Config) spec() (keeper.Spec, error) {
	spec := keeper.Spec{
		Nodes: max(c.Nodes, 1), Standalone: c.Standalone, Plugins: c.Plugins, Conf: c.Conf, GroupTimeout: c.GroupTimeout,
		Version: os.Getenv("WARREN_TEST_VERSION"), Linger: 3 * time.Second,
	}
	if c.Nodes < 0 || c.Nodes > maxNodes {
		return spec, fmt.Errorf("Config.Nodes is %d; it must be from 0 to %d", c.Nodes, maxNodes)
	}
	for _, plugin := range c.Plugins {
		if !pluginName.MatchString(plugin) {
			return spec, fmt.Errorf("Config.Plugins has %q, which is not a plug-in's name", plugin)
		}
	}
	for i, line := range c.Conf {
		if !strings.Contains(line, "=") || strings.ContainsAny(line, "\r\n") {
			return spec, fmt.Errorf("Config.Conf[%d] must be one line of the form key = value", i)
		}
	}
	if !versionName.MatchString(spec.Version) {
		return spec, fmt.Errorf("WARREN_TEST_VERSION is %q; it must be a version such as %s", spec.Version, keeper.DefaultVersion)
	}
	if text := os.Getenv("WARREN_TEST_LINGER"); text != "" {
		var err error
		if spec.Linger, err = time.ParseDuration(text); err != nil {
			return spec, fmt.Errorf("WARREN_TEST_LINGER is %q; it must be a duration such as 10m", text)
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Join(os.TempDir(), fmt.Sprintf("cache-%d", os.Getuid()))
	}
	spec.Home = keeper.Home(filepath.Join(cache, "warren", "brokertest"))
	return spec, nil
}

// New starts a private broker and closes it when the test ends. It skips the
// test under -short, and fails it if there is no way to run RabbitMQ.
func New(tb testing.TB, cfg Config) *Broker {
	tb.Helper()
	ctx, done := reserve(tb, false)
	defer done()
	b, err := Start(ctx, cfg)
	if err != nil {
		tb.Fatal(err)
	}
	closeWith(tb, b)
	return b
}

// Start starts a private broker, once no other is in use. The context bounds
// the start only. The caller must close the broker.
func Start(ctx context.Context, cfg Config) (*Broker, error) {
	b := &Broker{vhost: "/"}
	if err := b.start(ctx, cfg); err != nil {
		return nil, fmt.Errorf("brokertest: %w", errors.Join(err, b.Close()))
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context, cfg Config) error {
	spec, err := cfg.spec()
	if err != nil {
		return err
	}
	ticket, err := spec.Home.Queue().Join(spec.Kind())
	if err != nil {
		return err
	}
	b.onClose(func() error { ticket.Leave(); return nil })
	if err := ticket.Wait(ctx); err != nil {
		return err
	}

	var proxies []*Proxy
	for cfg.Proxied && len(proxies) < spec.Nodes {
		p, err := listenProxy()
		if err != nil {
			return err
		}
		b.onClose(p.Close)
		proxies = append(proxies, p)
		spec.Advertised = append(spec.Advertised, p.port())
	}
	client, set, err := keeper.Launch(ctx, spec)
	if err != nil {
		return err
	}
	b.keeper, b.standalone = client, cfg.Standalone
	b.onClose(client.Close)
	if err := b.adopt(set); err != nil {
		return err
	}
	for i, p := range proxies {
		n := b.nodes[i]
		p.serve([]string{n.direct})
		n.proxy, n.stream.Host = p, p.Addr()
	}
	for _, n := range b.nodes {
		if _, err = n.Ctl(ctx, "rabbitmqctl", "eval", startCoordinator); err != nil || !cfg.Standalone {
			break
		}
	}
	return err
}

// startCoordinator has a broker start its stream coordinator, which it does for
// its first stream, and write that to disk. A node that is killed before then
// comes back without it, and its streams stay down or have no majority.
const startCoordinator = `{ok, _} = rabbit_stream_manager:create(<<"/">>, <<"brokertest">>, #{}, <<"brokertest">>),
	{ok, _} = rabbit_stream_manager:delete(<<"/">>, <<"brokertest">>, <<"brokertest">>),
	[rpc:call(N, dets, sync, [T]) || N <- rabbit_nodes:list_running(), T <- rpc:call(N, dets, all, [])].`

func closeWith(tb testing.TB, b *Broker) {
	tb.Helper()
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Errorf("brokertest: %v", err)
		}
	})
}
