package conn

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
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
	pause   time.Duration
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
	if time.Now().Before(t.retryAt) {
		return "", time.Time{}, t.err
	}
	token, expiry, err := fetch(ctx)
	if err != nil {
		t.pause = min(max(2*t.pause, minRenewal), maxRenewal)
		t.err, t.retryAt = Errorf(ErrUnavailable, "get a token: %w", err), time.Now().Add(t.pause)
		return "", time.Time{}, t.err
	}
	t.token, t.renewAt, t.pause = token, time.Time{}, 0
	if !expiry.IsZero() {
		t.renewAt = time.Now().Add(max(time.Until(expiry)/2, minRenewal))
	}
	return t.token, t.renewAt, nil
}

// renew keeps c's token fresh until c ends.
func (p *Pool) renew(c *Conn) {
	for at, pause := c.renewAt, minRenewal; !at.IsZero() && Sleep(c.ctx, time.Until(at)); {
		ctx, cancel := context.WithTimeout(c.ctx, p.cfg.Timeout)
		next, err := c.login(ctx, &p.tokens)
		cancel()
		if at = next; err != nil && c.ctx.Err() == nil {
			p.cfg.Log.Warn("cannot renew the token", "node", c.addr, "error", err)
			at, pause = time.Now().Add(pause), min(2*pause, maxRenewal)
		} else {
			pause = minRenewal
		}
	}
}
