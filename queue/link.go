package queue

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
)

// closeTimeout bounds each closing handshake.
const closeTimeout = 2 * time.Second

// A link is a connection that is dialled again whenever it is found closed.
// amqp091-go's own recovery is not used: it carries channels, and so their
// delivery tags and confirms, from one connection over to the next.
type link struct {
	cfg       Connection
	endpoints []amqpconn.Endpoint
	log       *slog.Logger

	dialing chan struct{} // a lock on conn that can be waited for with a context
	conn    *amqpconn.Conn
}

func newLink(cfg Connection, role string) (*link, error) {
	endpoints, err := cfg.endpoints()
	if err != nil {
		return nil, configError(err)
	}
	fallback(&cfg.Name, filepath.Base(os.Args[0])+" ("+role+")")
	fallback(&cfg.Logger, slog.New(slog.DiscardHandler))
	return &link{cfg: cfg, endpoints: endpoints, log: cfg.Logger.With("connection", cfg.Name), dialing: make(chan struct{}, 1)}, nil
}

// connect returns the open connection, or tries each endpoint once.
func (l *link) connect(ctx context.Context) (*amqpconn.Conn, error) {
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if l.conn != nil && l.conn.Alive() {
		return l.conn, nil
	}
	var failures []error
	for _, e := range l.endpoints {
		conn, err := amqpconn.Dial(ctx, e, l.options(e.String()))
		if err != nil {
			failures = append(failures, classify(err))
			continue
		}
		reconnect := l.conn != nil
		l.conn = conn
		l.log.Info("connected", "url", e.String(), "reconnect", reconnect)
		if hook := l.cfg.Hooks.Connected; hook != nil {
			hook(e.String(), reconnect)
		}
		return conn, nil
	}
	return nil, errors.Join(failures...)
}

func (l *link) options(url string) amqpconn.Options {
	hooks := l.cfg.Hooks
	return amqpconn.Options{
		Name: l.cfg.Name, Token: l.cfg.Token, OnTokenError: l.retrying,
		OnBlocked: func(blocked bool, reason string) {
			l.log.Warn("broker alarm", "blocked", blocked, "reason", reason)
			if hooks.Blocked != nil {
				hooks.Blocked(blocked, reason)
			}
		},
		OnLost: func(err error) {
			l.log.Warn("connection lost", "url", url, "error", err)
			if hooks.Disconnected != nil {
				hooks.Disconnected(url, kindError{err, ErrDisconnected})
			}
		},
	}
}

func (l *link) retrying(err error) {
	l.log.Warn("retrying", "error", err)
	if hook := l.cfg.Hooks.Retrying; hook != nil {
		hook(err)
	}
}

func (l *link) recovered() {
	if hook := l.cfg.Hooks.Recovered; hook != nil {
		hook()
	}
}

// outage reports a failure that is never final for what has worked before. That
// includes a refused login: see [errs.Refusals].
func outage(err error) bool { return Retryable(err) || errors.Is(err, amqpconn.ErrDial) }

// pause reports a failure and waits before the next attempt. It returns false
// if ctx ended.
func (l *link) pause(ctx context.Context, attempt int, failure error) bool {
	if ctx.Err() != nil {
		return false
	}
	l.retrying(failure)
	delay := l.cfg.RecoveryInterval
	if delay == 0 {
		delay = min(50*time.Millisecond<<min(attempt, 7), 5*time.Second)
		delay -= rand.N(delay / 2) // jitter
	}
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}

// close must not run concurrently with connect.
func (l *link) close(ctx context.Context) {
	if l.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		l.conn.Close(ctx)
	}
}

// A channel is an AMQP channel that knows why it ended.
type channel struct {
	*amqp.Channel
	conn *amqpconn.Conn
	life context.Context // ends with the channel; its cause says why
}

func openChannel(conn *amqpconn.Conn) (*channel, error) {
	ch, err := conn.Channel()
	if errors.Is(err, amqp.ErrChannelMax) {
		return nil, kindError{errors.New("no channel is left: raise ChannelMax to the number of queues"), ErrConflict}
	} else if err != nil {
		return nil, classify(err)
	}
	life, end := context.WithCancelCause(context.Background())
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		cause := <-closes
		fallback(&cause, amqp.ErrClosed)
		end(cause)
	}()
	return &channel{Channel: ch, conn: conn, life: life}, nil
}

// close waits for the broker to have processed everything sent on the channel.
func (ch *channel) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_, _ = amqpconn.Await(ctx, func() (struct{}, error) { return struct{}{}, ch.Close() })
}
