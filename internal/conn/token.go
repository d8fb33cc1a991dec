package conn

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/wire"
)

// minRenewal spaces out calls to a token function that fails, or that keeps
// returning a token about to expire.
const minRenewal = 250 * time.Millisecond

// maxRenewal is how far apart the calls to a failing one get.
const maxRenewal = 8 * time.Second

// tokenCache lets all of a pool's connections share one token.
type tokenCache struct {
	lock    *semaphore.Weighted
	token   string
	renewAt time.Time

	err     error // the last call's, which stands until retryAt
	retryAt time.Time
	backoff retry.Backoff
}

// get returns a token, and when to ask again: at half its remaining life, or
// after the back-off.
func (t *tokenCache) get(ctx context.Context, fetch func(context.Context) (string, time.Time, error)) (string, time.Time, error) {
	if t.lock.Acquire(ctx, 1) != nil {
		return "", time.Time{}, context.Cause(ctx)
	}
	defer t.lock.Release(1)
	if time.Now().Before(t.renewAt) {
		return t.token, t.renewAt, nil
	}
	if time.Now().Before(t.retryAt) {
		return "", t.retryAt, t.err
	}
	token, expiry, err := fetch(ctx)
	if err != nil {
		t.err, t.retryAt = errs.Errorf(errs.ErrUnavailable, "get a token: %w", err), time.Now().Add(t.backoff.Next())
		return "", t.retryAt, t.err
	}
	t.token, t.renewAt = token, time.Time{}
	t.backoff.Reset()
	if !expiry.IsZero() {
		t.renewAt = time.Now().Add(max(time.Until(expiry)/2, minRenewal))
	}
	return t.token, t.renewAt, nil
}

// renew keeps c's token fresh until c ends.
func (p *Pool) renew(c *Conn) {
	for at := c.renewAt; !at.IsZero() && retry.Sleep(c.ctx, time.Until(at)); {
		ctx, cancel := context.WithTimeout(c.ctx, p.cfg.Timeout)
		next, err := c.loginAgain(ctx, &p.tokens)
		cancel()
		at = next
		if err != nil && c.ctx.Err() == nil {
			p.cfg.Log.Warn("cannot renew the token", "node", c.addr, "error", err)
			at = later(next, time.Now().Add(minRenewal))
		}
	}
}

// loginAgain waits out a disk alarm, during which the broker takes a login for an
// unknown command: it drops the connection and logs the frame, token and all. The
// alarm shows in the answer to declaring a publisher, here on no stream.
func (c *Conn) loginAgain(ctx context.Context, tokens *tokenCache) (renewAt time.Time, err error) {
	if _, retryAt, err := tokens.get(ctx, c.cfg.Token); err != nil { // A slow issuer must not come between the look and the login.
		return retryAt, err
	}
	_, err = c.call(ctx, op{verb: "look for a disk alarm"}, wire.Request(wire.DeclarePublisher).Uint8(spareID).Text("").Text(""))
	switch {
	case HasCode(err, wire.PreconditionFailed):
		return time.Now().Add(time.Second), errors.New("the broker takes no new token during a disk alarm; the connection will be replaced if the old one expires first")
	case err != nil && !errors.As(err, new(*BrokerError)):
		return renewAt, err
	}
	return c.login(ctx, tokens)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
