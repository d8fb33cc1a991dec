// Package amqpconn opens AMQP 0-9-1 connections whose calls obey contexts.
// It knows nothing of retries.
package amqpconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

var (
	// ErrDial matches every error of [Dial].
	ErrDial = errors.New("cannot connect")
	// ErrRenewal matches every error that OnTokenError is told of.
	ErrRenewal = errors.New("renew the token")
)

// Options are what a dial needs besides its endpoint.
type Options struct {
	// Name is shown in the management UI.
	Name string
	// Token, if set, supplies the password, and is asked again before expiry.
	Token func(context.Context) (token string, expiry time.Time, err error)
	// OnBlocked is told when the broker starts and stops refusing publishes.
	OnBlocked func(blocked bool, reason string)
	// OnTokenError is told of each failed renewal.
	OnTokenError func(error)
	// OnLost is told when the connection ends other than by Close.
	OnLost func(error)
}

// A Conn is one open connection.
type Conn struct {
	amqp    *amqp.Connection
	socket  *socket
	life    context.Context // ends with the connection; its cause says why
	closing atomic.Bool
	block   atomic.Pointer[block]
	workers sync.WaitGroup
}

type block struct {
	reason string
	lifted chan struct{}
}

// Dial connects to e, within its timeout.
func Dial(ctx context.Context, e Endpoint, opts Options) (_ *Conn, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.Timeout, fmt.Errorf("no answer in %v: %w", e.Timeout, context.DeadlineExceeded))
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if err != nil {
			err = errs.Errorf(ErrDial, "connect to %s: %w", e, err)
		}
	}()
	var expiry time.Time
	if opts.Token != nil {
		e.Password, expiry, err = opts.Token(ctx)
		if err != nil {
			return nil, fmt.Errorf("get a token: %w", err)
		}
	}
	raw, err := dialSocket(ctx, e)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: newSocket(raw)}
	c.workers.Go(c.socket.writeLoop)
	stop := context.AfterFunc(ctx, c.Abort)
	c.amqp, err = amqp.Open(c.socket, handshake(e, opts.Name))
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		c.Abort()
		c.workers.Wait()
		return nil, explain(err, e)
	}
	c.watch(opts)
	if !expiry.IsZero() {
		c.workers.Go(func() { c.renewToken(opts, expiry) })
	}
	return c, nil
}

func dialSocket(ctx context.Context, e Endpoint) (net.Conn, error) {
	if !e.Secure {
		return new(net.Dialer).DialContext(ctx, "tcp", e.Addr())
	}
	cfg, err := e.TLSConfig()
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{Config: cfg}).DialContext(ctx, "tcp", e.Addr())
	if err != nil {
		return nil, err
	}
	return abruptTLS{conn.(*tls.Conn)}, nil // as tls.Dialer documents
}

// abruptTLS closes without the TLS alert, whose write would wait for a broker
// that has stopped reading. AMQP has a closing handshake of its own.
type abruptTLS struct{ *tls.Conn }

func (c abruptTLS) Close() error { return c.NetConn().Close() }

func handshake(e Endpoint, name string) amqp.Config {
	var auth amqp.Authentication = &amqp.PlainAuth{Username: e.User, Password: e.Password}
	if e.External {
		auth = &amqp.ExternalAuth{}
	}
	properties := amqp.Table{"product": "Warren", "version": buildinfo.Version(), "platform": runtime.Version(), "connection_name": name}
	return amqp.Config{
		SASL: []amqp.Authentication{explicitRefusal{auth, properties}}, Vhost: e.VHost, Locale: "en_US",
		Heartbeat: e.Heartbeat, FrameSize: e.FrameMax, ChannelMax: uint16(e.ChannelMax), // validated by the caller
		Properties: properties,
	}
}

// explicitRefusal asks the broker to say so when it refuses a login. Otherwise
// it hangs up after three seconds, which looks like a broker that is stopping.
// amqp091-go overwrites the capabilities just before it calls Response, so
// that is the one moment to add to them.
type explicitRefusal struct {
	amqp.Authentication
	properties amqp.Table
}

func (a explicitRefusal) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}

func explain(err error, e Endpoint) error {
	switch {
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrVhost):
		return errors.New("the broker hung up during the handshake")
	case errors.Is(err, amqp.ErrSASL) && e.External:
		return fmt.Errorf("the broker does not offer EXTERNAL: enable rabbitmq_auth_mechanism_ssl: %w", err)
	}
	return err
}

func (c *Conn) watch(opts Options) {
	var end context.CancelCauseFunc
	c.life, end = context.WithCancelCause(context.Background())
	closes := c.amqp.NotifyClose(make(chan *amqp.Error, 1))
	blocks := c.amqp.NotifyBlocked(make(chan amqp.Blocking, 16))
	c.workers.Go(func() {
		for b := range blocks { // Closed with the connection.
			var now *block
			if b.Active {
				now = &block{reason: b.Reason, lifted: make(chan struct{})}
			}
			if before := c.block.Swap(now); before != nil {
				close(before.lifted)
			}
			opts.OnBlocked(b.Active, b.Reason)
		}
		var err error = amqp.ErrClosed
		if cause := <-closes; cause != nil {
			err = cause
		}
		end(err)
		if !c.closing.Load() {
			opts.OnLost(err)
		}
	})
}

// renewToken replaces the token halfway to its expiry. A failure, or a token
// source that returns the old token, is tried again in half the time left.
func (c *Conn) renewToken(opts Options, expiry time.Time) {
	for !expiry.IsZero() && retry.Sleep(c.life, max(time.Until(expiry)/2, 250*time.Millisecond)) {
		token, next, err := opts.Token(c.life)
		if err == nil && !next.Equal(expiry) {
			err = c.amqp.UpdateSecret(token, "token renewed")
		}
		if err == nil {
			expiry = next
		} else if c.life.Err() == nil {
			opts.OnTokenError(fmt.Errorf("%w: %w", ErrRenewal, err))
		}
	}
}

// Alive reports whether the connection is still open.
func (c *Conn) Alive() bool { return !c.amqp.IsClosed() }

// FrameMax returns the negotiated frame size, or 0 for no limit.
func (c *Conn) FrameMax() int { return c.amqp.Config.FrameSize }

// Blocked returns the broker's reason while it refuses publishes.
func (c *Conn) Blocked() (reason string, blocked bool) {
	if b := c.block.Load(); b != nil {
		return b.reason, true
	}
	return "", false
}

// Writable reports whether WaitWritable would return at once.
func (c *Conn) Writable() bool { return c.block.Load() == nil && c.socket.full() == nil }

// WaitWritable waits while the broker blocks the connection or the socket's
// backlog is full. It also returns nil when the connection ends.
func (c *Conn) WaitWritable(ctx context.Context) error {
	if b := c.block.Load(); b != nil {
		select {
		case <-b.lifted:
		case <-c.life.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return c.socket.waitWritable(ctx)
}

// Await runs a call that ignores contexts, and stops waiting for it when ctx
// ends. The call then goes on until it is answered or its connection closes,
// so it must not write to anything that the caller still reads.
func Await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, context.Cause(ctx)
	}
}

// Take puts a token into a channel that serves as a lock or a semaphore. It
// reports false if ctx ended while there was no room.
func Take(ctx context.Context, tokens chan<- struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
	}
	select {
	case tokens <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// Signal wakes the reader of a channel with room for one token, without blocking.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Channel opens a channel. Like the channel's own calls, it belongs in Await.
func (c *Conn) Channel() (*amqp.Channel, error) { return c.amqp.Channel() }

// Abort drops the socket, which ends every call in progress.
func (c *Conn) Abort() { _ = c.socket.Close() }

// Close says goodbye to the broker, unless it is blocked or ctx ends first, and
// waits for the connection's goroutines.
func (c *Conn) Close(ctx context.Context) {
	c.closing.Store(true)
	stop := context.AfterFunc(ctx, c.Abort)
	defer stop()
	if _, blocked := c.Blocked(); !blocked {
		_ = c.amqp.Close()
	}
	c.Abort()
	c.workers.Wait()
}
