package conn

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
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
		next, err := c.login(ctx, &p.tokens)
		cancel()
		at = next
		if err != nil && c.ctx.Err() == nil {
			p.cfg.Log.Warn("cannot renew the token", "node", c.addr, "error", err)
			at = later(next, time.Now().Add(minRenewal))
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
