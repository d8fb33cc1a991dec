package brokertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren/brokertest/internal/keeper"
	"github.com/warren/warren/brokertest/internal/manage"
	"github.com/warren/warren/brokertest/internal/waitlist"
)

// Node is one RabbitMQ node. Its ports and data survive a restart. The methods
// that take a context work on private brokers only; when the context ends they
// return, but the action itself goes on.
type Node struct {
	broker *Broker
	index  int
	name   string
	direct string
	api    manage.API
	proxy  *Proxy

	stream, streamTLS, amqp, amqpTLS url.URL
}

// Name is the Erlang node name, as the broker's tools want it.
func (n *Node) Name() string { return n.name }

// URL is the node's rabbitmq-stream:// URL.
func (n *Node) URL() string { return n.broker.inVHost(n.stream) }

// TLSURL is the node's rabbitmq-stream+tls:// URL. It is empty for a broker
// named in the environment.
func (n *Node) TLSURL() string { return n.broker.inVHost(n.streamTLS) }

// AMQPURL is the node's amqp:// URL.
func (n *Node) AMQPURL() string { return n.broker.inVHost(n.amqp) }

// AMQPTLSURL is the node's amqps:// URL. It is empty for a broker named in the
// environment.
func (n *Node) AMQPTLSURL() string { return n.broker.inVHost(n.amqpTLS) }

// ManagementURL is the node's http:// URL, with credentials and without /api.
func (n *Node) ManagementURL() string { return string(n.api) }

// Addr is the stream host:port that the node advertises: its proxy's, if it has
// one.
func (n *Node) Addr() string { return n.stream.Host }

// DirectAddr is the host:port of the stream listener itself, behind any proxy.
func (n *Node) DirectAddr() string { return n.direct }

// AMQPAddr is the host:port of the AMQP listener.
func (n *Node) AMQPAddr() string { return n.amqp.Host }

// Proxy is the proxy in front of the stream port, or nil without
// [Config.Proxied].
func (n *Node) Proxy() *Proxy { return n.proxy }

func (n *Node) order(ctx context.Context, action keeper.Action, args ...string) (string, error) {
	if n.broker.keeper == nil {
		return "", errors.New("brokertest: the shared node cannot be controlled; get a private one from New")
	}
	out, err := n.broker.keeper.Do(ctx, keeper.Order{Action: action, Node: n.index, Args: args})
	if err != nil {
		what := string(action)
		if len(args) > 0 {
			what = args[0] + " on"
		}
		return "", fmt.Errorf("brokertest: %s %s: %w", what, n.name, err)
	}
	return out, nil
}

func (n *Node) act(ctx context.Context, action keeper.Action) error {
	_, err := n.order(ctx, action)
	return err
}

// Kill ends the node as kill -9 does, and returns when it is gone.
func (n *Node) Kill(ctx context.Context) error { return n.act(ctx, keeper.Kill) }

// Stop shuts the node down cleanly, and returns when it is gone.
func (n *Node) Stop(ctx context.Context) error { return n.act(ctx, keeper.Stop) }

// Start starts the node if it is down, and returns when it accepts clients. A
// cluster's node waits for its peers: when most are down, start them
// concurrently.
func (n *Node) Start(ctx context.Context) error { return n.act(ctx, keeper.Start) }

// Pause freezes the node, leaving its sockets open.
func (n *Node) Pause(ctx context.Context) error { return n.act(ctx, keeper.Pause) }

// Resume undoes Pause.
func (n *Node) Resume(ctx context.Context) error { return n.act(ctx, keeper.Resume) }

var tools = []string{"rabbitmqctl", "rabbitmq-streams", "rabbitmq-queues", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-upgrade"}

// Ctl runs one of RabbitMQ's command-line tools against the node and returns
// its output. A call takes about a second.
//
//	node.Ctl(ctx, "rabbitmq-streams", "restart_stream", "invoices-0")
func (n *Node) Ctl(ctx context.Context, tool string, args ...string) (string, error) {
	if !slices.Contains(tools, tool) {
		return "", fmt.Errorf("brokertest: %q is not one of %s", tool, strings.Join(tools, ", "))
	}
	return n.order(ctx, keeper.Tool, append([]string{tool}, args...)...)
}

// SetDiskAlarm raises or clears the disk alarm, and returns once it is so.
func (n *Node) SetDiskAlarm(ctx context.Context, on bool) error {
	limit := "50000000"
	if on {
		limit = "1000000000000000000"
	}
	return n.setAlarm(ctx, "disk", on, "set_disk_free_limit", limit)
}

// SetMemoryAlarm raises or clears the memory alarm, and returns once it is so.
func (n *Node) SetMemoryAlarm(ctx context.Context, on bool) error {
	fraction := "0.6"
	if on {
		fraction = "0"
	}
	return n.setAlarm(ctx, "memory", on, "set_vm_memory_high_watermark", fraction)
}

func (n *Node) setAlarm(ctx context.Context, resource string, on bool, args ...string) error {
	if _, err := n.Ctl(ctx, "rabbitmqctl", args...); err != nil {
		return err
	}
	if err := waitlist.Poll(ctx, func() bool {
		_, err := n.api.Do(ctx, http.MethodGet, nil, "health", "checks", "local-alarms")
		if status, ok := errors.AsType[*manage.StatusError](err); ok && status.Code == http.StatusServiceUnavailable {
			return strings.Contains(status.Error(), resource) == on
		}
		return err == nil && !on
	}); err != nil {
		return fmt.Errorf("brokertest: waiting for the %s alarm of %s: %w", resource, n.name, err)
	}
	return nil
}
