package queue

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logging"
	"github.com/warren/warren/internal/retry"
)

// closeTimeout bounds each closing handshake.
const closeTimeout = 2 * time.Second

// A redialer keeps a connection, and dials it again whenever it is found closed.
// amqp091-go's own recovery is not used: it carries channels, and so their
// delivery tags and confirms, from one connection over to the next.
type redialer struct {
	cfg       Connection
	endpoints []amqpconn.Endpoint
	log       *slog.Logger

	dialing chan struct{} // a lock on conn that can be waited for with a context
	conn    *amqpconn.Conn
}

func newRedialer(cfg Connection, role string) (*redialer, error) {
	endpoints, err := cfg.endpoints()
	if err != nil {
		return nil, configError(err)
	}
	fallback(&cfg.Name, filepath.Base(os.Args[0])+" ("+role+")")
	fallback(&cfg.Logger, logging.Default())
	return &redialer{cfg: cfg, endpoints: endpoints, log: cfg.Logger.With("connection", cfg.Name), dialing: make(chan struct{}, 1)}, nil
}

// connect returns the open connection, or tries each endpoint once.
func (r *redialer) connect(ctx context.Context) (*amqpconn.Conn, error) {
	if !amqpconn.Take(ctx, r.dialing) {
		return nil, context.Cause(ctx)
	}
	defer func() { <-r.dialing }()
	if r.conn != nil && r.conn.Alive() {
		return r.conn, nil
	}
	var failures []error
	for _, e := range r.endpoints {
		conn, err := amqpconn.Dial(ctx, e, r.options(e.String()))
		if err != nil {
			failures = append(failures, classify(err))
			continue
		}
		reconnect := r.conn != nil
		r.conn = conn
		r.log.Info("connected", "url", e.String(), "reconnect", reconnect)
		if hook := r.cfg.Hooks.Connected; hook != nil {
			hook(e.String(), reconnect)
		}
		return conn, nil
	}
	return nil, errors.Join(failures...)
}

func (r *redialer) options(url string) amqpconn.Options {
	hooks := r.cfg.Hooks
	return amqpconn.Options{
		Name: r.cfg.Name, Token: r.cfg.Token, OnTokenError: r.retrying,
		OnBlocked: func(blocked bool, reason string) {
			r.log.Warn("broker alarm", "blocked", blocked, "reason", reason)
			if hooks.Blocked != nil {
				hooks.Blocked(blocked, reason)
			}
		},
		OnLost: func(err error) {
			r.log.Warn("connection lost", "url", url, "error", err)
			if hooks.Disconnected != nil {
				hooks.Disconnected(url, brokerError{err, ErrDisconnected})
			}
		},
	}
}

func (r *redialer) retrying(err error) {
	r.log.Warn("retrying", "error", err)
	if hook := r.cfg.Hooks.Retrying; hook != nil {
		hook(err)
	}
}

// keep is the one recovery loop. It runs use, and whenever that fails, calls open
// until it works again. It returns use's error if that is not to be recovered from.
//
// opened is told the result of each attempt, and whether that is a refusal which
// has lasted. It reports whether to go on.
func (r *redialer) keep(ctx context.Context, use, open func() error, opened func(err error, lasting bool) bool) error {
	pauses := retry.Backoff{First: 50 * time.Millisecond, Max: 5 * time.Second}
	for {
		began := time.Now()
		err := use()
		if err == nil || r.cfg.NoRecovery || errs.IsFinal(err) {
			return err
		}
		if time.Since(began) > time.Second {
			pauses.Reset()
		}
		for refusals := (errs.Refusals{Worked: true}); err != nil; {
			if ctx.Err() == nil {
				r.retrying(err)
			}
			if !retry.Sleep(ctx, cmp.Or(r.cfg.RecoveryInterval, pauses.Next())) {
				return nil
			}
			err = open()
			if ctx.Err() == nil && !opened(err, err != nil && refusals.Final(err, outage(err))) {
				return nil
			}
		}
		if hook := r.cfg.Hooks.Recovered; hook != nil {
			hook()
		}
	}
}

// outage reports a failure that is never final for what has worked before. That
// includes a refused login: see [errs.Refusals].
func outage(err error) bool { return Retryable(err) || errors.Is(err, amqpconn.ErrDial) }

// close must not run concurrently with connect.
func (r *redialer) close(ctx context.Context) {
	if r.conn != nil {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		r.conn.Close(ctx)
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
		return nil, errs.Errorf(ErrConflict, "no channel is left: raise ChannelMax to the number of queues")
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
