package conn

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// minRenewal spaces out calls to a token function that fails, or that keeps
// returning a token about to expire.
const minRenewal = 250 * time.Millisecond

// tokenCache lets all of a pool's connections share one token.
type tokenCache struct {
	lock    *semaphore.Weighted
	token   string
	renewAt time.Time
}

// get returns a token, and when half its remaining life will be over.
func (t *tokenCache) get(ctx context.Context, fetch func(context.Context) (string, time.Time, error)) (string, time.Time, error) {
	if t.lock.Acquire(ctx, 1) != nil {
		return "", time.Time{}, context.Cause(ctx)
	}
	defer t.lock.Release(1)
	if time.Now().Before(t.renewAt) {
		return t.token, t.renewAt, nil
	}
	token, expiry, err := fetch(ctx)
	if err != nil {
		return "", time.Time{}, Errorf(ErrUnavailable, "get a token: %w", err)
	}
	t.token, t.renewAt = token, time.Time{}
	if !expiry.IsZero() {
		t.renewAt = time.Now().Add(max(time.Until(expiry)/2, minRenewal))
	}
	return t.token, t.renewAt, nil
}

// renew keeps c's token fresh until c ends.
func (p *Pool) renew(c *Conn) {
	for at := c.renewAt; !at.IsZero() && Sleep(c.ctx, time.Until(at)); {
		ctx, cancel := context.WithTimeout(c.ctx, p.cfg.Timeout)
		next, err := c.login(ctx, &p.tokens)
		cancel()
		if at = next; err != nil && c.ctx.Err() == nil {
			p.cfg.Log.Warn("cannot renew the token", "node", c.addr, "error", err)
			at = time.Now().Add(minRenewal)
		}
	}
}
