package queue

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Errors for use with [errors.Is]. Those that package superstream has too are the
// same values.
var (
	// ErrConfig is an invalid configuration, found before connecting.
	ErrConfig = superstream.ErrConfig
	// ErrNotFound is a queue or an exchange that does not exist.
	ErrNotFound = superstream.ErrNotFound
	// ErrConflict is a declaration or a subscription that does not agree with
	// what exists.
	ErrConflict = errors.New("conflict")
	// ErrAuth is a refused password, token or client certificate.
	ErrAuth = superstream.ErrAuth
	// ErrAccessRefused is a missing permission or virtual host.
	ErrAccessRefused = superstream.ErrAccessRefused
	// ErrDisconnected is a connection, channel or consumer that was lost or
	// cannot be had just now. It is not [superstream.ErrUnavailable], since what
	// was in flight is not sent again.
	ErrDisconnected = errors.New("disconnected")
	// ErrClosed is a publisher that was closed.
	ErrClosed = superstream.ErrClosed
	// ErrIdle ends [Reader.Run] after [ReaderConfig.IdleTimeout].
	ErrIdle = errors.New("no delivery within the idle timeout")

	// ErrNacked is a message that the broker refused, as a full queue does.
	ErrNacked = errors.New("the broker refused the message (nack), as it does when a queue is full")
	// ErrUnroutable is a message for a queue that does not exist, a mandatory one
	// that reached no queue, or one with neither an exchange nor a routing key.
	ErrUnroutable = errors.New("the message is unroutable")
	// ErrUnconfirmed is a message that was sent and has no confirm, so it may or
	// may not be stored.
	ErrUnconfirmed = errors.New("the message was sent but not confirmed")
	// ErrBlocked accompanies a timeout while an alarm blocks the connection.
	ErrBlocked = errors.New("the broker blocks the connection")
)

var errPublisherClosed = errs.Errorf(ErrClosed, "the publisher is closed")

// Retryable reports whether the same call may succeed later with nothing
// changed. Retrying after [ErrUnconfirmed] may store the message twice.
func Retryable(err error) bool {
	is := func(target error) bool { return errors.Is(err, target) }
	if is(ErrNotFound) || is(ErrConflict) || is(ErrAuth) || is(ErrAccessRefused) || is(ErrClosed) {
		return false
	}
	return is(ErrDisconnected) || is(ErrNacked) || is(ErrUnconfirmed) || is(ErrBlocked)
}

// A BadMessageError marks a message that no retry will help, such as one that
// does not decode. When a handler returns one, [Source.OnBadMessage] applies.
type BadMessageError struct{ Err error }

// BadMessage marks a handler's error as the message's own fault, by wrapping it in a
// [*BadMessageError]. BadMessage(nil) is nil.
func BadMessage(err error) error {
	if err == nil {
		return nil
	}
	return &BadMessageError{err}
}

// Error returns the cause's text.
func (e *BadMessageError) Error() string { return "bad message: " + e.Err.Error() }

// Unwrap returns the cause.
func (e *BadMessageError) Unwrap() error { return e.Err }

// A brokerError is an error from amqp091-go or the network, with its kind.
type brokerError struct{ err, kind error }

func (e brokerError) Unwrap() []error { return []error{e.err, e.kind} }

// Error drops amqp091-go's wrapping of a reason, and keeps control characters escaped.
func (e brokerError) Error() string {
	if cause, ok := errors.AsType[*amqp.Error](e.err); ok {
		reason := strconv.Quote(cause.Reason)
		return strings.Replace(e.err.Error(), cause.Error(), strings.ReplaceAll(reason[1:len(reason)-1], `\"`, `"`), 1)
	}
	return e.err.Error()
}

func configError(err error) error {
	if err == nil {
		return nil
	}
	return errs.Invalid("queue: %w", err)
}

// unreadable reports whether amqp091-go dropped the connection over a message that
// it cannot parse, as it would on every later connection. It keeps only the text
// of that error.
func unreadable(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && !e.Server && (strings.Contains(e.Reason, amqp.ErrSyntax.Reason) || strings.Contains(e.Reason, amqp.ErrFrameTooLarge.Reason))
}

// classify gives an error from amqp091-go or the network its sentinel.
func classify(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	kind := ErrDisconnected
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		says := func(text string) bool { return strings.Contains(e.Reason, text) }
		switch e.Code {
		case amqp.NotFound: // Also the code for a queue whose node is down.
			if says("no queue") || says("no exchange") {
				kind = ErrNotFound
			}
		case amqp.PreconditionFailed, amqp.NotImplemented, amqp.CommandInvalid:
			kind = ErrConflict
		case amqp.InternalError:
			if says("transient_nonexcl_queues") {
				kind, err = ErrConflict, fmt.Errorf("the broker allows a Transient queue only if it is Exclusive; make it durable, with Expires: %w", err)
			}
		case amqp.AccessRefused, amqp.NotAllowed: // The holder may be our own dead connection.
			if says("Login was refused") {
				kind = ErrAuth
			} else if !says("in exclusive use") && !says("limit (") {
				kind = ErrAccessRefused
			}
		}
	}
	return brokerError{err, kind}
}
