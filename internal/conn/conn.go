package conn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

const (
	// maxQueued bounds the control frames that wait for a socket that is not draining.
	maxQueued = 4 << 20
	// closeGrace is how long the broker gets to answer a polite close.
	closeGrace = 500 * time.Millisecond
)

// Conn is one connection to one node, with a reading and a writing goroutine.
//
// Lock order: a Source's or Sink's own locks come before mu, so neither is
// called with mu held. The pool's lock comes before mu too.
type Conn struct {
	summing summingReader // the reading goroutine's

	cfg  *Config
	role Role
	addr string   // as dialled
	raw  net.Conn // beneath any TLS
	nc   net.Conn
	born int64 // clock reading when it joined the pool

	// Set by the handshake.
	node     string // as advertised
	version  string
	versions map[wire.Key]uint16
	frameMax int
	renewAt  time.Time // when the token needs renewing; zero for never

	ctx         context.Context // ends with the connection, which gives the cause
	cancel      context.CancelCauseFunc
	wake        chan struct{} // the writer has work
	tuned       chan tune
	subscribing chan struct{}      // has a token for each subscription that is yet to be answered
	beat        chan time.Duration // starts the writer's heartbeats
	silence     atomic.Int64       // how long the reader waits for a byte; 0 for ever
	extra       atomic.Int64       // how much longer than the timeout an answer may take
	heard       atomic.Int64       // clock reading when bytes last came
	roundTrip   atomic.Int64
	retired     atomic.Bool // takes no more attachments
	leaving     atomic.Bool // is being closed on purpose

	// unconfirmed counts entries against the broker's allowance. Those that a
	// dead leader never confirms stay in it, as they do on the broker.
	unconfirmed atomic.Int64

	mu          sync.Mutex
	queued      []byte // control frames for the writer
	calls       map[uint32]func(wire.Reader)
	correlation uint32
	askedAt     int64 // clock reading when calls last stopped being empty
	attachments map[*Attachment]struct{}
	publishers  slots[Publisher]
	subs        slots[Subscription]
	ready       []*Publisher // have something to send
	lost        int64        // entries that will never be confirmed
}

// clock is monotonic time in nanoseconds.
func (c *Conn) clock() int64 { return int64(time.Since(c.cfg.began)) }

// slots hands out the protocol's one-byte ids in rotation, so that a frame
// meant for a former holder is unlikely to meet a new one.
type slots[T any] struct {
	held [256]*T
	next uint8
	n    int
}

func (s *slots[T]) take(v *T) (id uint8, ok bool) {
	for range s.held {
		id, s.next = s.next, s.next+1
		if s.held[id] == nil && id != spareID {
			s.held[id] = v
			s.n++
			return id, true
		}
	}
	return 0, false
}

func (s *slots[T]) free(id uint8) {
	s.held[id] = nil
	s.n--
}

// FreeIDs is how many more subscriptions the connection has room for.
func (c *Conn) FreeIDs() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.subs.held) - 1 - c.subs.n // One is the spareID.
}

// Version is the broker's version, as it reports it.
func (c *Conn) Version() string { return c.version }

// Heard is when bytes last came from the broker.
func (c *Conn) Heard() time.Time { return c.cfg.began.Add(time.Duration(c.heard.Load())) }

// RoundTrip is the shortest time in which the broker has answered a request.
func (c *Conn) RoundTrip() time.Duration { return time.Duration(c.roundTrip.Load()) }

// FrameMax is the largest frame that may be sent.
func (c *Conn) FrameMax() int { return c.frameMax }

// Require returns an error if the broker lacks a version of a command.
func (c *Conn) Require(key wire.Key, version uint16, feature, since string) error {
	if c.versions[key] >= version {
		return nil
	}
	return errs.Errorf(errs.ErrUnsupported, "%s needs RabbitMQ %s or later, and %s runs %q", feature, since, c.addr, c.version)
}

func (c *Conn) ended() bool { return c.ctx.Err() != nil }

func (c *Conn) usable() bool { return !c.ended() && !c.retired.Load() }

// fail ends the connection at once. The first cause is the one that is kept.
func (c *Conn) fail(cause error) {
	c.cancel(cause)
	_ = c.raw.Close() // Not the TLS layer, whose Close writes and so can block.
}

// Break ends the connection, with all its attachments.
func (c *Conn) Break(cause error) { c.broke(cause) }

func (c *Conn) broke(err error) {
	c.fail(errs.Errorf(errs.ErrUnavailable, "the connection to %s was lost: %w", c.addr, err))
}

// shutdown closes the connection politely, within closeGrace, without waiting.
func (c *Conn) shutdown() {
	if c.ended() || c.leaving.Swap(true) { // One that was lost first is reported as lost.
		return
	}
	c.retired.Store(true)
	done := func() { c.fail(errs.Errorf(errs.ErrUnavailable, "the connection to %s was closed", c.addr)) }
	timer := time.AfterFunc(closeGrace, done)
	context.AfterFunc(c.ctx, func() { timer.Stop() })
	if _, err := c.request(wire.Request(wire.Close).Uint16(uint16(wire.OK)).Text("OK"), func(wire.Reader) { done() }); err != nil {
		done()
	}
}

func (c *Conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// send queues a frame that gets no answer.
func (c *Conn) send(build func(dst []byte) wire.Frame) {
	c.mu.Lock()
	if frames, err := build(c.queued).Finish(); err == nil {
		c.queue(frames)
	}
	c.mu.Unlock()
}

func (c *Conn) queue(frames []byte) {
	c.queued = frames
	if len(frames) > maxQueued {
		c.queued = nil
		c.broke(errors.New("the broker has stopped reading it"))
	}
	c.signal()
}

// request queues a request. The reader calls answered, if an answer comes,
// with bytes that are valid only during the call.
func (c *Conn) request(f wire.Frame, answered func(wire.Reader)) (correlation uint32, err error) {
	frame, err := f.Finish()
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.correlation++
	wire.SetCorrelation(frame, c.correlation)
	if len(c.calls) == 0 {
		c.askedAt = c.clock()
	}
	c.calls[c.correlation] = answered
	c.queue(append(c.queued, frame...))
	return c.correlation, nil
}

// exchange sends a request and waits for its answer.
func (c *Conn) exchange(ctx context.Context, o op, f wire.Frame) (*wire.Reader, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.begin(o, f).wait(ctx)
}

// pending is a request that has been queued, and must be waited for.
type pending struct {
	c      *Conn
	op     op
	id     uint32
	answer chan wire.Reader
	err    error
}

func (c *Conn) begin(o op, f wire.Frame) pending {
	answer := make(chan wire.Reader, 1)
	asked := time.Now()
	id, err := c.request(f, func(r wire.Reader) {
		if took, least := time.Since(asked), c.RoundTrip(); least == 0 || took < least {
			c.roundTrip.Store(int64(took))
		}
		answer <- r.Clone()
	})
	return pending{c, o, id, answer, err}
}

// wait gives the answer. A broker that takes longer than the timeout is not given
// more work on this connection.
func (p pending) wait(ctx context.Context) (*wire.Reader, error) {
	c, o, id, answer, err := p.c, p.op, p.id, p.answer, p.err
	if err != nil {
		return nil, fmt.Errorf("%v: %w", o, err)
	}
	limit := c.cfg.Timeout + time.Duration(c.extra.Load())
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case r := <-answer:
		return &r, nil
	case <-c.ctx.Done():
		err = context.Cause(c.ctx)
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-timer.C:
		c.retired.Store(true)
		err = errs.Errorf(errs.ErrUnavailable, "%v: %s did not answer within %v", o, c.addr, limit)
	}
	c.mu.Lock()
	delete(c.calls, id)
	c.mu.Unlock()
	select {
	case r := <-answer: // A refusal can be the broker's last word before it hangs up.
		return &r, nil
	default:
		return nil, err
	}
}

// call is exchange for an answer that starts with a response code.
func (c *Conn) call(ctx context.Context, o op, f wire.Frame) (*wire.Reader, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.begin(o, f).result(ctx)
}

// result is wait for an answer that starts with a response code.
func (p pending) result(ctx context.Context) (*wire.Reader, error) {
	r, err := p.wait(ctx)
	if err != nil {
		return nil, err
	}
	if code := r.Code(); r.Err() == nil && code != wire.OK {
		return nil, p.c.cfg.refusal(p.op, code)
	}
	return r, r.Err()
}

// ask is call followed by the reading of the answer.
func ask[T any](ctx context.Context, c *Conn, o op, f wire.Frame, read func(*wire.Reader) T) (v T, err error) {
	r, err := c.call(ctx, o, f)
	if err != nil {
		return v, err
	}
	v = read(r)
	return v, r.Err()
}
