package keeper

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	// TickTime is net_ticktime in a cluster, in seconds: a paused node is
	// noticed after about this long.
	TickTime = 6
	// ErlangFlags keep idle nodes from spinning on a small machine.
	ErlangFlags = "+sbwt none +sbwtdcpu none +sbwtdio none"
	cookie      = ".erlang.cookie"

	// Ports come from below the kernel's range for outgoing connections, so
	// that none is taken while its node is down.
	firstPort, portCount = 20000, 12000
)

var (
	portBase   = rand.IntN(portCount)
	portsTried atomic.Int32
)

func freePort(ctx context.Context) (int, error) {
	for {
		n := int(portsTried.Add(1))
		if n > portCount {
			return 0, errors.New("no free loopback port")
		}
		port := firstPort + (portBase+n)%portCount
		if l, err := new(net.ListenConfig).Listen(ctx, "tcp", Addr(port)); err == nil {
			return port, l.Close()
		}
	}
}

// EnabledPlugins is the text of a node's enabled_plugins file.
func EnabledPlugins(spec Spec) string {
	plugins := append([]string{
		"rabbitmq_stream", "rabbitmq_management", "rabbitmq_stream_management",
		"rabbitmq_shovel", "rabbitmq_shovel_management", "rabbitmq_auth_mechanism_ssl",
	}, spec.Plugins...)
	return "[" + strings.Join(plugins, ",") + "].\n"
}

// NodeConf is node i's rabbitmq.conf. The node listens on bind and finds the
// certificates in certDir. The user's lines replace ours with the same key.
func NodeConf(spec Spec, set Set, i int, bind, certDir string) string {
	n := set.Nodes[i]
	advertised := n.Stream
	if spec.Advertised != nil {
		advertised = spec.Advertised[i]
	}
	var ours []string
	add := func(format string, args ...any) { ours = append(ours, fmt.Sprintf(format, args...)) }
	add("listeners.tcp.1 = %s:%d", bind, n.AMQP)
	add("listeners.ssl.1 = %s:%d", bind, n.AMQPTLS)
	add("stream.listeners.tcp.1 = %s:%d", bind, n.Stream)
	add("stream.listeners.ssl.1 = %s:%d", bind, n.StreamTLS)
	add("stream.advertised_host = %s", Host)
	add("stream.advertised_port = %d", advertised)
	add("stream.advertised_tls_host = %s", Host)
	add("stream.advertised_tls_port = %d", n.StreamTLS)
	add("management.tcp.ip = %s", bind)
	add("management.tcp.port = %d", n.Management)
	add("loopback_users = none")
	add("ssl_options.cacertfile = %s", path.Join(certDir, CAFile))
	add("ssl_options.certfile = %s", path.Join(certDir, ServerCertFile))
	add("ssl_options.keyfile = %s", path.Join(certDir, ServerKeyFile))
	add("ssl_options.verify = verify_peer")
	add("ssl_options.fail_if_no_peer_cert = false")
	add("ssl_cert_login_from = common_name")
	add("auth_mechanisms.1 = PLAIN")
	add("auth_mechanisms.2 = AMQPLAIN")
	add("auth_mechanisms.3 = EXTERNAL")
	add("collect_statistics_interval = 1000")
	if len(set.Nodes) > 1 && !spec.Standalone {
		add("net_ticktime = %d", TickTime)
		add("cluster_formation.peer_discovery_backend = classic_config")
		for j, peer := range set.Nodes[:i+1] {
			add("cluster_formation.classic_config.nodes.%d = %s", j+1, peer.Name)
		}
	}

	key := func(line string) string {
		name, _, _ := strings.Cut(line, "=")
		return strings.TrimSpace(name)
	}
	lines := slices.DeleteFunc(ours, func(line string) bool {
		return slices.ContainsFunc(spec.Conf, func(theirs string) bool { return key(theirs) == key(line) })
	})
	return strings.Join(append(lines, spec.Conf...), "\n") + "\n"
}

// Tail keeps the end of a log.
func Tail(log []byte) string {
	return string(log[max(0, len(log)-3000):])
}

// GroupTimeoutFlag is the Erlang flag for Spec.GroupTimeout, which has no key in rabbitmq.conf.
func (s Spec) GroupTimeoutFlag() string {
	if s.GroupTimeout == 0 {
		return ""
	}
	return fmt.Sprintf(" -rabbit stream_sac_disconnected_timeout %d", s.GroupTimeout.Milliseconds())
}
