package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// Frame sizes outside this range are not taken from the broker's offer, in
// which 0 means no limit.
const (
	minFrameMax = 4 << 10
	maxFrameMax = 64 << 20
)

type tune struct{ frameMax, heartbeat uint32 }

// dial opens a connection and logs in, within the timeout.
func (p *Pool) dial(addr string, role Role) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(p.ctx, p.cfg.Timeout,
		errs.Errorf(errs.ErrUnavailable, "no answer within %v: check that this is the stream port (5552, or 5551 with TLS)", p.cfg.Timeout))
	defer cancel()
	c, err := p.open(ctx, addr, role)
	if err == nil {
		if err = c.handshake(ctx, &p.tokens); err != nil {
			c.fail(err)
		}
	}
	switch {
	case err == nil:
		p.loggedIn.Store(true)
	case p.loggedIn.Load() && (errors.Is(err, errs.ErrAuth) || errors.Is(err, errs.ErrAccessRefused)): // See errs.Refusals.
		return nil, errs.Errorf(errs.ErrUnavailable, "connect to %s: %w (these settings have worked, so the broker may be at a connection limit, "+
			"or its virtual host or authentication back end may be down)", addr, err)
	default:
		return nil, fmt.Errorf("connect to %s: %w", addr, err)
	}
	p.Go(func() { p.follow(c) })
	return c, nil
}

func (p *Pool) open(ctx context.Context, addr string, role Role) (*Conn, error) {
	raw, err := p.cfg.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, errs.Errorf(errs.ErrUnavailable, "%w", err)
	}
	c := &Conn{
		cfg: &p.cfg, role: role, addr: addr, raw: raw, nc: raw,
		wake: make(chan struct{}, 1), tuned: make(chan tune, 1), beat: make(chan time.Duration, 1),
		subscribing: make(chan struct{}, maxSubscribing), calls: map[uint32]func(wire.Reader){}, attachments: map[*Attachment]struct{}{},
	}
	if p.cfg.TLS != nil {
		if c.nc, err = secure(ctx, raw, addr, p.cfg.TLS); err != nil {
			_ = raw.Close()
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	p.wg.Go(c.read) // The caller is itself one of the pool's goroutines.
	p.wg.Go(c.write)
	return c, nil
}

func secure(ctx context.Context, raw net.Conn, addr string, cfg *tls.Config) (net.Conn, error) {
	if cfg.ServerName == "" {
		cfg = cfg.Clone()
		cfg.ServerName, _, _ = net.SplitHostPort(addr)
	}
	nc := tls.Client(raw, cfg)
	var unverified *tls.CertificateVerificationError
	switch err := nc.HandshakeContext(ctx); {
	case err == nil:
		return nc, nil
	case ctx.Err() != nil:
		return nil, errs.Errorf(errs.ErrUnavailable, "the TLS handshake got no answer in time: check that this is the TLS stream port (5551)")
	case errors.As(err, &unverified):
		return nil, fmt.Errorf("the broker's certificate was refused: %w: trust its CA, and connect by a name that it lists", err)
	case refusedByPeer(err):
		return nil, certificateRefused(err)
	case errors.As(err, new(tls.RecordHeaderError)):
		return nil, fmt.Errorf("this port does not speak TLS: use the TLS stream port (5551), or rabbitmq-stream:// (%w)", err)
	default:
		return nil, errs.Errorf(errs.ErrUnavailable, "the TLS handshake failed: %w: check that this is the TLS stream port (5551)", err)
	}
}

// refusedByPeer reports whether err is a TLS alert from the broker.
func refusedByPeer(err error) bool {
	var opErr *net.OpError
	return errors.As(err, &opErr) && opErr.Op == "remote error"
}

func certificateRefused(err error) error {
	return errs.Errorf(errs.ErrAuth, "the broker refused the TLS session: %w: check the client certificate", err)
}

func (c *Conn) handshake(ctx context.Context, tokens *tokenCache) error {
	peer, err := ask(ctx, c, op{verb: "greet the broker"}, wire.Request(wire.PeerProperties).Properties(map[string]string{
		"product":         "Warren",
		"version":         buildinfo.Version(),
		"platform":        runtime.Version(),
		"connection_name": c.cfg.Name + " (" + string(c.role) + ")",
		// The line ending makes an HTTP server refuse us at once, and not wait for more.
		"information": "https://" + buildinfo.Module + "\r\n",
	}), (*wire.Reader).Properties)
	if err != nil {
		return err
	}
	c.version = peer["version"]

	offered, err := ask(ctx, c, op{verb: "list authentication mechanisms"}, wire.Request(wire.SASLHandshake), (*wire.Reader).Texts)
	if err != nil {
		return err
	}
	if want := c.mechanism(); !slices.Contains(offered, want) {
		return errs.Errorf(errs.ErrUnsupported, "the broker offers %q, not %s authentication: add it to the broker's auth_mechanisms", offered, want)
	}
	if c.renewAt, err = c.login(ctx, tokens); err != nil {
		return err
	}
	heartbeat, err := c.tune(ctx)
	if err != nil {
		return err
	}

	opened, err := ask(ctx, c, op{verb: "open virtual host", name: c.cfg.VHost}, wire.Request(wire.Open).Text(c.cfg.VHost), (*wire.Reader).Properties)
	if err != nil {
		return err
	}
	c.node = net.JoinHostPort(opened["advertised_host"], opened["advertised_port"])
	// The broker drops a client whose heartbeat comes before it is open.
	c.beat <- heartbeat
	c.silence.Store(int64(2 * heartbeat))

	if buildinfo.Older(c.version, 3, 11) {
		return errs.Errorf(errs.ErrUnsupported, "Warren needs RabbitMQ 3.13 or later, and this is %q", c.version)
	}
	// Listing no command keeps the broker to version 1 of each that it sends.
	c.versions, err = ask(ctx, c, op{verb: "exchange command versions"}, wire.Request(wire.CommandVersions).Uint32(0), (*wire.Reader).Versions)
	return err
}

func (c *Conn) mechanism() string {
	if c.cfg.External {
		return "EXTERNAL"
	}
	return "PLAIN"
}

// login authenticates, at first or again. It returns when to do so next, or
// the zero time.
func (c *Conn) login(ctx context.Context, tokens *tokenCache) (renewAt time.Time, err error) {
	o, secret := op{verb: "log in as", name: c.cfg.User}, c.cfg.Password
	if c.cfg.Token != nil {
		o = op{verb: "log in with a token"}
		if secret, renewAt, err = tokens.get(ctx, c.cfg.Token); err != nil {
			return renewAt, err
		}
	}
	proof := []byte("\x00" + c.cfg.User + "\x00" + secret)
	if c.cfg.External {
		o, proof = op{verb: "log in with the client certificate"}, nil
	}
	_, err = c.call(ctx, o, wire.Request(wire.SASLAuthenticate).Text(c.mechanism()).Bytes(proof))
	return renewAt, err
}

// tune answers the broker's offer with the lower of each pair of limits.
func (c *Conn) tune(ctx context.Context) (heartbeat time.Duration, err error) {
	var offer tune
	select {
	case offer = <-c.tuned:
	case <-c.ctx.Done():
		return 0, context.Cause(c.ctx)
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if offer.frameMax == 0 || offer.frameMax > maxFrameMax {
		offer.frameMax = maxFrameMax
	}
	if offer.frameMax < minFrameMax {
		return 0, errs.Errorf(errs.ErrUnsupported, "the broker allows frames of only %d bytes: raise its stream.frame_max to %d or more", offer.frameMax, minFrameMax)
	}
	if ours := uint32(c.cfg.Heartbeat / time.Second); offer.heartbeat == 0 || ours < offer.heartbeat {
		offer.heartbeat = ours
	}
	c.frameMax = int(offer.frameMax)
	c.send(func(dst []byte) wire.Frame {
		return wire.Begin(dst, wire.Tune|wire.Response).Uint32(offer.frameMax).Uint32(offer.heartbeat)
	})
	return time.Duration(offer.heartbeat) * time.Second, nil
}

// foreignProtocol recognises the first bytes of what other ports answer.
func foreignProtocol(head []byte) error {
	switch {
	case string(head[:4]) == "AMQP":
		return errors.New("this port speaks AMQP, not the stream protocol: use the stream port (5552) and enable the rabbitmq_stream plugin")
	case string(head[:4]) == "HTTP":
		return errors.New("this port speaks HTTP, not the stream protocol: use the stream port (5552) and enable the rabbitmq_stream plugin")
	case head[0] == 0x15 && head[1] == 0x03:
		return errors.New("this port speaks TLS: use rabbitmq-stream+tls://, or the plain stream port (5552)")
	}
	return nil
}
