package conn

import (
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/wire"
)

// The kinds of error, which package superstream exports and documents.
var (
	ErrClosed        = errors.New("closed")
	ErrUnavailable   = errors.New("unavailable")
	ErrAuth          = errors.New("authentication failed")
	ErrAccessRefused = errors.New("access refused")
	ErrNotFound      = errors.New("not found")
	ErrUnsupported   = errors.New("not supported by the broker")
)

var errPoolClosed = Errorf(ErrClosed, "the cluster handle is closed")

// kindError is of a kind without repeating the kind's text.
type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return e.err.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }

// Errorf is fmt.Errorf for an error that also matches kind.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Errorf(format, args...)}
}

// Retryable reports whether trying again may succeed.
func Retryable(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.As(err, new(*FinalError))
}

// BrokerError is a request that the broker refused.
type BrokerError struct {
	// Op is what was asked, such as `publish to "invoices-0"`.
	Op string
	// Code is the stream protocol's response code.
	Code int

	remedy string
}

func (e *BrokerError) Error() string {
	s := fmt.Sprintf("%s: %v (code %d)", e.Op, wire.Code(e.Code), e.Code)
	if e.remedy != "" {
		s += ": " + e.remedy
	}
	return s
}

// Unwrap gives the kind of error that the code stands for, if there is one.
func (e *BrokerError) Unwrap() error {
	switch wire.Code(e.Code) {
	case wire.StreamNotFound:
		return ErrNotFound
	case wire.StreamUnavailable, wire.InternalError, wire.PublisherNotFound, wire.SubscriptionExists, wire.SubscriptionNotFound:
		return ErrUnavailable
	case wire.AuthenticationFailed, wire.SASLError, wire.SASLChallenge, wire.LoopbackOnly, wire.UserChanged, wire.MechanismChanged:
		return ErrAuth
	case wire.AccessRefused, wire.VirtualHostRefused:
		return ErrAccessRefused
	case wire.MechanismUnsupported, wire.UnknownFrame:
		return ErrUnsupported
	default:
		return nil
	}
}

// HasCode reports whether err is the broker answering with code.
func HasCode(err error, code wire.Code) bool {
	var refusal *BrokerError
	return errors.As(err, &refusal) && wire.Code(refusal.Code) == code
}

// op describes a request, for its errors.
type op struct {
	verb, name string
	permission string // the one that it needs, if any
}

func (o op) String() string {
	if o.name == "" {
		return o.verb
	}
	return fmt.Sprintf("%s %q", o.verb, o.name)
}

func (cfg *Config) refusal(o op, code wire.Code) error {
	e := &BrokerError{Op: o.String(), Code: int(code)}
	switch code {
	case wire.AccessRefused:
		e.remedy = fmt.Sprintf("give the user %s permission on it in virtual host %q", o.permission, cfg.VHost)
	case wire.StreamNotFound:
		e.remedy = fmt.Sprintf("check the name and the virtual host (%q), or declare it", cfg.VHost)
	case wire.AuthenticationFailed, wire.SASLError:
		e.remedy = "check the user name and password"
		if cfg.External {
			e.remedy = "check that the client certificate names a user of the broker"
		} else if cfg.Token != nil {
			e.remedy = "check the token's signature, audience and expiry"
		}
	case wire.LoopbackOnly:
		e.remedy = "create another user for remote clients"
	case wire.VirtualHostRefused:
		e.remedy = "check that the virtual host exists and that the user has permissions in it"
	default:
	}
	return e
}

// Interrupted is the error of a wait that ctx ended. It matches the context's
// own error, and says what else was wrong, if anything was.
func Interrupted(ctx context.Context, last error) error {
	switch cause := context.Cause(ctx); {
	case last == nil:
		return cause
	case errors.Is(last, cause):
		return last
	default:
		return fmt.Errorf("%w: %w", cause, last)
	}
}
