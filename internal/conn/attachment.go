package conn

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
)

// dialPatience is how long an attachment waits on one node's handshake before it
// looks again for where the stream is. The handshake goes on meanwhile.
const dialPatience = 200 * time.Millisecond

// consumerShare is how many consuming attachments fit a connection's ids, when each has
// a reader, a peek and one of each being closed.
const consumerShare = 64

// readerSlots is how many connections to one node a consumer's partitions are spread
// over, since the broker serves each connection from one process.
const readerSlots = 4

// ErrRestarted is why an attachment ends when the broker says that its stream has stopped.
var ErrRestarted = errors.New("was restarted, moved or deleted")

// Attachment is the use of a connection for one stream. It ends when it is
// released, when the connection does, or when the stream leaves that node.
type Attachment struct {
	*Conn
	pool      *Pool
	stream    string
	home      string // the node's advertised address
	ctx       context.Context
	cancel    context.CancelCauseFunc
	publisher *Publisher // guarded by the connection's lock
}

// Context ends with the attachment, and its cause says why.
func (a *Attachment) Context() context.Context { return a.ctx }

// Stream is the stream that the attachment is for.
func (a *Attachment) Stream() string { return a.stream }

// Pool is the pool that gave the attachment.
func (a *Attachment) Pool() *Pool { return a.pool }

// Home is the advertised address of the attachment's node.
func (a *Attachment) Home() string { return a.home }

// Bind returns a context that ends with ctx or with the attachment.
func (a *Attachment) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return Either(ctx, a.ctx)
}

// Either returns a context that has ctx's values, and ends when it or other does.
func Either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Fail ends the attachment with a cause. Its holder must still release it.
func (a *Attachment) Fail(cause error) { a.cancel(cause) }

// Release gives the attachment back, once. The last one closes the connection.
// Subscriptions are closed by whoever made them.
func (a *Attachment) Release() {
	a.cancel(errs.Errorf(errs.ErrUnavailable, "the link to stream %q was released", a.stream))
	c := a.Conn
	c.mu.Lock()
	pub := a.publisher
	c.mu.Unlock()
	if pub != nil {
		pub.close()
	}
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	c.mu.Lock()
	delete(c.attachments, a)
	last := len(c.attachments) == 0
	c.mu.Unlock()
	if last {
		c.shutdown()
	}
}

// evict ends the attachments on a stream, or all of them.
func (c *Conn) evict(stream string, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for a := range c.attachments {
		if stream == "" || a.stream == stream {
			a.cancel(cause)
		}
	}
}

// attachment finds a node that has the stream, and a connection to it with room.
func (p *Pool) attachment(ctx context.Context, stream string, role Role, onLeader bool, slot int) (*Attachment, error) {
	errSlow := errors.New("slow")
	for try := rand.IntN(1 << 16); ; try++ {
		placement, err := p.locate(ctx, stream)
		if err != nil {
			return nil, err
		}
		nodes := []string{placement.Leader}
		if !onLeader {
			nodes = append(p.rank(placement.Replicas, role, slot, try), placement.Leader)
		}
		var slow bool
		for _, node := range nodes {
			patient, cancel := context.WithTimeoutCause(ctx, dialPatience, errSlow)
			var a *Attachment
			take := func(c *Conn) bool {
				a = p.newAttachment(c, stream, node)
				return a != nil
			}
			t := target{addr: node, role: role, slot: slot}
			err = p.acquire(patient, t, take)
			cancel()
			if err == nil || !errors.Is(err, errSlow) && p.inAnySlot(t, take) { // The node may be at its connection limit.
				return a, nil
			}
			if errors.Is(err, errSlow) || ctx.Err() != nil {
				slow, err = true, unreachable(node, errs.Errorf(errs.ErrUnavailable, "no answer"))
			}
			if ctx.Err() != nil {
				return nil, errs.Interrupted(ctx, err)
			}
		}
		if !slow {
			return nil, err
		}
	}
}

// inAnySlot offers take the connections that exist, whatever their slot.
func (p *Pool) inAnySlot(t target, take func(*Conn) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t.slot = range readerSlots {
		if slices.ContainsFunc(p.conns[t], func(c *Conn) bool { return c.usable() && take(c) }) {
			return true
		}
	}
	return false
}

// rank orders replicas for a reader: in rotation, so that readers spread out,
// but with those that are still being dialled last.
func (p *Pool) rank(replicas []string, role Role, slot, try int) []string {
	if len(replicas) == 0 {
		return nil
	}
	at := try % len(replicas)
	ranked := slices.Concat(replicas[at:], replicas[:at])
	p.mu.Lock()
	defer p.mu.Unlock()
	pending := func(node string) int {
		if p.dials[target{addr: node, role: role, slot: slot}] != nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(ranked, func(a, b string) int { return pending(a) - pending(b) })
	return ranked
}

// newAttachment returns nil if c is full. The pool's lock is held.
func (p *Pool) newAttachment(c *Conn, stream, node string) *Attachment {
	room := p.cfg.PerConn
	if c.role != Publishing {
		room = min(room, consumerShare)
	}
	if c.role == Locking { // A lock takes half the ids, and each connection must be asked for signs of life.
		room *= 2
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.attachments) >= room {
		return nil
	}
	a := &Attachment{Conn: c, pool: p, stream: stream, home: node}
	a.ctx, a.cancel = context.WithCancelCause(c.ctx)
	c.attachments[a] = struct{}{}
	return a
}
