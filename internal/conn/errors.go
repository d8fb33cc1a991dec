package conn

import (
	"errors"
	"fmt"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

var errPoolClosed = errs.Errorf(errs.ErrClosed, "the cluster handle is closed")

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
		return errs.ErrNotFound
	case wire.StreamUnavailable, wire.InternalError, wire.PublisherNotFound, wire.SubscriptionExists, wire.SubscriptionNotFound:
		return errs.ErrUnavailable
	case wire.AuthenticationFailed, wire.SASLError, wire.SASLChallenge, wire.LoopbackOnly, wire.UserChanged, wire.MechanismChanged:
		return errs.ErrAuth
	case wire.AccessRefused, wire.VirtualHostRefused:
		return errs.ErrAccessRefused
	case wire.MechanismUnsupported, wire.UnknownFrame:
		return errs.ErrUnsupported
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
