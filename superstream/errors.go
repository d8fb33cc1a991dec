package superstream

import (
	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// The kinds of error, for [errors.Is]. The errors themselves say more.
var (
	// ErrConfig is a setting that cannot be used. The error names the field.
	ErrConfig = errs.ErrConfig
	// ErrUnavailable is a node or stream that cannot be reached just now. It is
	// the one kind that is [Retryable].
	ErrUnavailable = errs.ErrUnavailable
	// ErrAuth is a refused password, token or client certificate.
	ErrAuth = errs.ErrAuth
	// ErrAccessRefused is a missing permission or virtual host.
	ErrAccessRefused = errs.ErrAccessRefused
	// ErrNotFound is a stream or super stream that does not exist.
	ErrNotFound = errs.ErrNotFound
	// ErrUnsupported is a feature that the broker lacks. The error names the
	// version or setting that it needs.
	ErrUnsupported = errs.ErrUnsupported
	// ErrCorrupt is a frame or chunk that breaks the protocol or its checksum.
	ErrCorrupt = wire.ErrCorrupt
	// ErrMalformed is a stored message that is not valid AMQP 1.0.
	ErrMalformed = amqp10.ErrMalformed
	// ErrClosed is the use of a cluster handle or producer after Close.
	ErrClosed = errs.ErrClosed
)

// BrokerError is a request that the broker refused, for [errors.As]. Its field
// Op (a string) says what was asked, and Code (an int) is the stream
// protocol's response code. It also matches the kind that its code stands for.
type BrokerError = conn.BrokerError

// Retryable reports whether the same call may succeed later with nothing
// changed. Running producers and consumers retry such errors by themselves.
//
// Once a handle has logged in, a refused login or virtual host matches ErrUnavailable too, and so is
// retried. The reason is that from 4.2.7 and 4.3.1 the broker gives the same answer at a connection limit.
// That case is tested only with a scripted refusal.
func Retryable(err error) bool { return errs.Retryable(err) }
