package brokertest

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/brokertest/internal/keeper"
	"github.com/warren/warren/brokertest/internal/manage"
)

// Broker is a running node or set of nodes. Its URLs carry an administrator's
// credentials and name its virtual host. It is safe for concurrent use.
type Broker struct {
	nodes      []*Node
	vhost      string
	version    string
	certs      *Certificates
	standalone bool
	keeper     *keeper.Client // nil unless private

	mu      sync.Mutex
	closers []func() error
}

// Certificates are what a client needs for the TLS listeners, whose own
// certificate is for localhost and 127.0.0.1. A client certificate is optional.
type Certificates struct {
	// RootCAs holds the authority that signed the server's and the client's
	// certificates. CAFile is the same as a PEM file.
	RootCAs *x509.CertPool
	CAFile  string
	// Client logs in as User through SASL EXTERNAL, with every permission in
	// the virtual host. CertFile and KeyFile are the same as PEM files.
	Client   tls.Certificate
	CertFile string
	KeyFile  string
	User     string
}

func (b *Broker) adopt(set keeper.Set) error {
	b.version = set.Version
	for i, n := range set.Nodes {
		at := func(scheme string, port int) url.URL {
			return url.URL{Scheme: scheme, User: url.UserPassword(keeper.User, keeper.User), Host: keeper.Addr(port)}
		}
		b.nodes = append(b.nodes, &Node{
			broker: b, index: i, name: n.Name, api: n.API(), direct: keeper.Addr(n.Stream),
			stream: at("rabbitmq-stream", n.Stream), streamTLS: at("rabbitmq-stream+tls", n.StreamTLS),
			amqp: at("amqp", n.AMQP), amqpTLS: at("amqps", n.AMQPTLS),
		})
	}
	c := &Certificates{
		RootCAs: x509.NewCertPool(), User: keeper.CertUser,
		CAFile:   filepath.Join(set.Dir, keeper.CAFile),
		CertFile: filepath.Join(set.Dir, keeper.ClientCertFile),
		KeyFile:  filepath.Join(set.Dir, keeper.ClientKeyFile),
	}
	ca, err := os.ReadFile(c.CAFile)
	if err != nil {
		return err
	}
	c.RootCAs.AppendCertsFromPEM(ca)
	c.Client, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	b.certs = c
	return err
}

// URL is the first node's stream URL.
func (b *Broker) URL() string { return b.nodes[0].URL() }

// URLs returns every node's stream URL.
func (b *Broker) URLs() []string {
	urls := make([]string, len(b.nodes))
	for i, n := range b.nodes {
		urls[i] = n.URL()
	}
	return urls
}

// TLSURL is the first node's [Node.TLSURL].
func (b *Broker) TLSURL() string { return b.nodes[0].TLSURL() }

// AMQPURL is the first node's [Node.AMQPURL].
func (b *Broker) AMQPURL() string { return b.nodes[0].AMQPURL() }

// AMQPTLSURL is the first node's [Node.AMQPTLSURL].
func (b *Broker) AMQPTLSURL() string { return b.nodes[0].AMQPTLSURL() }

// ManagementURL is the first node's [Node.ManagementURL].
func (b *Broker) ManagementURL() string { return b.nodes[0].ManagementURL() }

// VHost is the virtual host that the URLs name: "/" on a private broker.
func (b *Broker) VHost() string { return b.vhost }

// Version is RabbitMQ's version, such as "4.2.5". It is empty for a broker
// named in the environment without its management URL.
func (b *Broker) Version() string { return b.version }

// Certificates returns the TLS material, or nil for a broker named in the
// environment.
func (b *Broker) Certificates() *Certificates { return b.certs }

// Node returns node i, counted from 0. It panics if there is none.
func (b *Broker) Node(i int) *Node { return b.nodes[i] }

// Nodes returns all nodes.
func (b *Broker) Nodes() []*Node { return slices.Clone(b.nodes) }

// NodeAt returns the node with the stream address host:port, as a broker
// reports it for a leader or replica, or nil.
func (b *Broker) NodeAt(addr string) *Node {
	for _, n := range b.nodes {
		if addr != "" && (addr == n.stream.Host || addr == n.streamTLS.Host || addr == n.direct) {
			return n
		}
	}
	return nil
}

// Permissions are regular expressions over the names of streams, queues and
// exchanges. An empty one permits nothing.
type Permissions struct {
	Configure, Write, Read string
}

// User is a user made by [Broker.AddUser], with the first node's URLs.
type User struct {
	Name, Password string
	URL, AMQPURL   string
}

// AddUser creates a user with the given permissions in the broker's virtual
// host. It is removed when the broker is closed.
func (b *Broker) AddUser(ctx context.Context, p Permissions) (User, error) {
	first := b.nodes[0]
	if first.api == "" {
		return User{}, errors.New("brokertest: adding a user needs WARREN_TEST_MANAGEMENT_URL")
	}
	u := User{Name: "user-" + rand.Text()[:12], Password: rand.Text()}
	nodes := b.nodes[:1]
	if b.standalone {
		nodes = b.nodes
	}
	for _, n := range nodes {
		if err := n.api.Put(ctx, manage.Fields{"password": u.Password, "tags": ""}, "users", u.Name); err != nil {
			return User{}, fmt.Errorf("brokertest: add a user: %w", err)
		}
		if b.keeper == nil {
			b.deleteOnClose(n.api, "users", u.Name)
		}
		if err := n.api.Permit(ctx, b.vhost, u.Name, p.Configure, p.Write, p.Read); err != nil {
			return User{}, fmt.Errorf("brokertest: set permissions: %w", err)
		}
	}
	stream, amqp := first.stream, first.amqp
	stream.User = url.UserPassword(u.Name, u.Password)
	amqp.User = stream.User
	u.URL, u.AMQPURL = b.inVHost(stream), b.inVHost(amqp)
	return u, nil
}

func (b *Broker) inVHost(u url.URL) string {
	if u.Host == "" {
		return ""
	}
	u.Path, u.RawPath = "/"+b.vhost, "/"+url.PathEscape(b.vhost)
	return u.String()
}

func (b *Broker) onClose(f func() error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closers = append(b.closers, f)
}

func (b *Broker) deleteOnClose(api manage.API, path ...string) {
	b.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
		defer cancel()
		return api.Delete(ctx, path...)
	})
}

// Close ends a private broker and removes its data; of the shared one it
// removes the virtual host. Later calls do nothing. A broker from [New] or
// [Shared] is closed when its test ends.
func (b *Broker) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	for _, f := range slices.Backward(b.closers) {
		err = errors.Join(err, f())
	}
	b.closers = nil
	return err
}
